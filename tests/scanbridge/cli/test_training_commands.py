import numpy as np
import pytest
from helpers import TINY, adapt_arguments, blob_folder, failure, read, run, save, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def test_a_run_has_its_report_metrics_and_logs(adapted):
    page, metrics = (adapted / "report.html").read_text(), read(adapted / "metrics.json")
    after = metrics["domains"]["ct"]["after"]["summary"]["as_segmented"]["mean"]["dice"]["mean"]
    assert f"<b>{after:.1f}</b> after" in page
    assert "synthetic phantoms" in page
    # In two views: a labelled CT, three more without labels, and an MR. Then the two stages' curves.
    assert page.count('src="data:image/') == page.count("src=") == 2 * (4 + 3 * 3 + 3) + 2
    events = EventAccumulator(str(adapted / "stages/train")).Reload()
    assert set(events.Tags()["scalars"]) == {"loss", "validation_dice"}
    assert events.Scalars("loss")[-1].value < events.Scalars("loss")[0].value


def test_the_bundle_names_no_file_of_the_training_data(adapted, heart):
    files = [file for file in (adapted / "bundle").rglob("*") if file.is_file()]
    assert {"plan.json", "model.pt", "README.md", "LICENSE", "inference.json"} <= {file.name for file in files}
    for file in files:
        assert b"_train_10" not in file.read_bytes()
        assert str(heart.parent).encode() not in file.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("--set", "learnig_rate=1"), "Did you mean 'learning_rate'"),
        (("--set", "amp=yes"), "true or false"),
        (("--set", "seed=1"), "--seed"),
        (("--set", "depth=rm9", "--steps", 1000), "not a stage"),
        (("--method", "pnpp"), "Did you mean 'pnp'"),
        (("--network", "dilate"), "Did you mean 'dilated'"),
        (("--network", "unet"), "needs the network dilated"),
        (("--network", "no.such.Net", "--steps", 9), "cannot be built"),
        (("--set", "adapt.batch_size=2.5", "--steps", 9), "adapt-1 fails with these settings"),
        (("--labels", "left atrum"), "Did you mean 'left atrium'"),
        (("--test-cases", "nobody"), "no case is called"),
        (("--device", "cuda:99"), "not available"),
    ],
)
def test_mistakes_are_named_before_any_training(heart, tmp_path, capsys, arguments, expected):
    message = failure(capsys, *adapt_arguments(heart, tmp_path, *arguments))
    assert expected in message
    assert len(message.splitlines()) == 1
    assert not list(tmp_path.rglob("checkpoint.pt"))


@pytest.mark.parametrize("method", ["pnp", "bridge"])
def test_each_target_gets_its_own_module(tmp_path, method):
    source, first, second = (blob_folder(tmp_path / name, seed=seed) for seed, name in enumerate("abc"))
    data = ("--source", source, "--target", first, second)
    run("adapt", "--method", method, *data, "--out", tmp_path / "run", "--steps", 24, *TINY)
    assert [domain["route"] for domain in read(tmp_path / "run/bundle/plan.json")["domains"]] == [0, 1, 2]
    final = weights(tmp_path / "run/bundle")
    for stage, finished in (("train", "source."), ("adapt-1", "dams.0.")):
        earlier = weights(tmp_path / f"run/stages/{stage}/bundle")
        assert {final[name].equal(value) for name, value in earlier.items() if name.startswith(finished)} == {True}
    assert {name.split(".")[1] for name in final if name.startswith("dams")} == {"0", "1"}


def test_names_stay_text(tmp_path, capsys):
    source = blob_folder(tmp_path / "$6*7 @#x", names=["%y", "<b>x</b>"])
    target = blob_folder(tmp_path / "b", names=["%y", "<b>x</b>"], ct=True)
    out = tmp_path / "$1 %run"
    run(
        "adapt",
        "--source",
        source,
        "--target",
        f"@x={target}",
        "--labels",
        "%y",
        "<b>x</b>",
        "--out",
        out,
        "--steps",
        4,
        *TINY,
    )
    run("segment", out, target, "--domain", "@x", "--out", tmp_path / "@masks")
    assert "taken as @x" in capsys.readouterr().out
    assert [domain["name"] for domain in read(out / "bundle/plan.json")["domains"]] == ["$6*7 @#x", "@x"]
    assert "&lt;b&gt;x" in (out / "report.html").read_text()
    for page in ("report.html", "bundle/docs/README.md"):
        assert "<b>x" not in (out / page).read_text()


def test_check_reports_all_problems_at_once(heart, tmp_path, capsys):
    run("check", heart)
    assert "myocardium, in 6 cases" in capsys.readouterr().out
    folder = blob_folder(tmp_path, cases=4, names=["a", "b"])
    (folder / "labels/case0.nii.gz").rename(folder / "labels/stray.nii.gz")
    save(folder / "labels/case1.nii.gz", np.ones((3, 3, 3), dtype=np.uint8))
    save(folder / "labels/case2.nii.gz", np.full((20, 20, 12), 9, dtype=np.uint8))
    save(folder / "images/case3.nii.gz", np.ones((20, 20, 12), dtype=np.uint8))
    message = failure(capsys, "check", folder)
    for cause in ("5 problems", "no label has", "no image has", "same grid", "undeclared", "same value"):
        assert cause in message


@pytest.mark.slow
def test_the_demo_gains_25_dice_points(tmp_path):
    run("demo", "heart", "--out", tmp_path)
    target = read(tmp_path / "run/metrics.json")["domains"]["ct"]
    before, after = (target[model]["summary"]["as_segmented"]["mean"]["dice"]["mean"] for model in ("before", "after"))
    assert after - before >= 25


@pytest.mark.slow
def test_the_default_beats_plain_training_on_the_phantom_and_says_so(heart, tmp_path):
    dice = {}
    for method in ("plain", "bridge"):
        run(*adapt_arguments(heart, tmp_path / method, "--method", method, "--steps", 2000))
        metrics = read(tmp_path / method / "metrics.json")
        dice[method] = metrics["domains"]["ct"]["after"]["summary"]["as_segmented"]["mean"]["dice"]["mean"]
    assert dice["bridge"] > dice["plain"] + 10
    before, after = read(tmp_path / "bridge/bundle/plan.json")["domains"][1]["judge"]["agreement"]
    assert after > before
