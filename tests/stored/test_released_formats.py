"""Each zip holds tiny runs on `blob_folder` scans, as that release stored them. It must never be made again."""

import json
import shutil
from pathlib import Path

import monai.bundle
import numpy as np
import pytest
import torch
from helpers import failure, read, run, same_weights, voxels, weights
from monai.bundle import run as bundle_run
from monai.optimizers import WarmupCosineSchedule
from PIL import Image

from scanbridge.common.errors import UserError, user_error_behind
from scanbridge.runs.workflow import Workflow

COMMAND = "adapt --source a --target b --plan small.json --set patch=16 train.steps=150 adapt.steps=6"
SETTINGS = {
    "0.1.0": ["train.learning_rate=0.03", "amp=false"],
    "0.2.0": ["train.learning_rate=0.03", "amp=false", "checkpoint_seconds=0"],
    "0.3.0": ["train.learning_rate=0.03", "amp=false", "checkpoint_seconds=0", "--network", "unet"],
}
AGAIN = "adapt --from run --target b --steps 8 --set amp=false checkpoint_seconds=0"


@pytest.fixture(params=SETTINGS)
def release(request, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name(f"release-{request.param}.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return request.param


def only(*releases):
    return pytest.mark.parametrize("release", releases, indirect=True)


def test_its_model_gives_its_masks_through_our_configs_and_its_own(release):
    run("segment", "run", "b/images", "--out", "ours")
    config = "run/bundle/configs/inference.json"
    bundle_run(config_file=config, bundle_root="run/bundle", dataset_dir="b/images", output_dir="own")
    stored = voxels("run/masks/target-1/case0.nii.gz")
    assert 0 < np.count_nonzero(stored) < stored.size
    for folder in ("ours", "own"):
        np.testing.assert_array_equal(voxels(f"{folder}/case0.nii.gz"), stored)


@only("0.2.0", "0.3.0")
def test_monai_loads_its_network(release):
    network = monai.bundle.load("bundle", bundle_dir="run")
    assert same_weights(network.state_dict(), weights(Path("run/bundle")))


@only("0.2.0")
def test_export_upgrades_its_training_configs(release):
    ids = {"dataset_dir": "a", "target_dir": "b", "bundle_root": "trained", "steps": 2, "patch": 16}
    with pytest.raises(RuntimeError) as raised:
        bundle_run(config_file="run/bundle/configs/train.json", **ids)
    assert "scanbridge export" in str(user_error_behind(raised.value))
    run("export", "run", "--out", "new")
    bundle_run(config_file="new/configs/train.json", **ids)
    assert read(Path("trained/training.json"))["stages"][0]["settings"]["steps"] == 2


def test_its_checkpoints_resume(release, capsys):
    before = weights(Path("run/bundle"))
    for bundle in [Path("run/bundle"), *Path("run/stages").glob("*/bundle")]:
        shutil.rmtree(bundle)
    run(*COMMAND.split(), *SETTINGS[release], "--out", "run")
    assert capsys.readouterr().out.count("Resuming after step") == 2
    assert same_weights(weights(Path("run/bundle")), before)
    assert all(0 < domain["usual_confidence"] < 1 for domain in read(Path("run/bundle/plan.json"))["domains"])


def rate_of_0_3_0(schedule, step):
    """That release spent the last 18 of the 150 steps on a second, lower cycle."""
    peak, share = (1, step / 132) if step < 132 else (0.25, (step - 132) / 18)
    return peak * min(0.1 + share / 0.05, (1 + np.cos(np.pi * share).item()) / 2)


@only("0.2.0", "0.3.0")
def test_an_unfinished_run_goes_on_with_its_own_splits(release, capsys, monkeypatch):
    """Today's rules would keep each patient's visits together, and train on all of the target."""
    if release == "0.3.0":
        monkeypatch.setattr(WarmupCosineSchedule, "lr_lambda", rate_of_0_3_0)
    splits = Path("unfinished/splits.json").read_bytes()
    stopped = torch.load("unfinished/stages/train/checkpoint.pt", weights_only=True)["state"]["network"]
    run(*COMMAND.split(), *SETTINGS[release], "--out", "unfinished")
    assert "Resuming after step 100 of 150" in capsys.readouterr().out
    assert Path("unfinished/splits.json").read_bytes() == splits
    ours, theirs = (weights(Path(f"{name}/stages/train/bundle")) for name in ("unfinished", "run"))
    kernels = [name for name, value in stopped.items() if value.ndim > 1]
    ours, theirs = (torch.cat([(each[name] - stopped[name]).flatten() for name in kernels]) for each in (ours, theirs))
    # The last 50 steps move the weights as they did in that release. Since 0.2.0 the batches and the loss have
    # changed, which leaves a direction that is only well above chance.
    assert 0.5 < ours.norm() / theirs.norm() < 2
    assert torch.cosine_similarity(ours, theirs, dim=0) > {"0.2.0": 0.15, "0.3.0": 0.99}[release]


@only("0.2.0")
@pytest.mark.parametrize("name", ["network_trust", "network_weight"])
def test_a_run_resumes_with_an_id_that_has_been_renamed_since(release, name, capsys):
    record = read(Path("unfinished/run.json"))
    record["settings"]["--set"] |= {"adapt.network_trust": 0.5, "anchor": 0.1}  # as that release would have stored them
    Path("unfinished/run.json").write_text(json.dumps(record))
    command = (*COMMAND.split(), *SETTINGS[release], "anchor=0.1")
    assert "was started with" in failure(capsys, *command, f"adapt.{name}=0.6", "--out", "unfinished")
    run(*command, f"adapt.{name}=0.5", "--out", "unfinished")
    assert read(Path("unfinished/bundle/training.json"))["stages"][-1]["settings"]["network_weight"] == 0.5


@only("0.3.0")
def test_a_numbered_domain_resumes_and_then_answers(release, capsys):
    run(*AGAIN.split(), "--out", "again-unfinished")
    assert "Resuming after step 4 of 8" in capsys.readouterr().out
    for model in ("again", "again-unfinished"):
        run("segment", model, "b", "--out", f"{model}-masks")
        assert {row["domain"] for row in read(Path(f"{model}-masks/review.json"))["cases"]} == {"b-2"}
        np.testing.assert_array_equal(
            voxels(f"{model}-masks/case0.nii.gz"), voxels(f"{model}/masks/target-1/case0.nii.gz")
        )
    # Its last four steps were those of today's method.
    assert np.mean(voxels("again-masks/case0.nii.gz") == voxels("again-unfinished-masks/case0.nii.gz")) > 0.999


@only("0.2.0")
def test_outside_a_run_an_old_checkpoint_needs_the_users_word(release):
    ids = {"steps": 150, "patch": 16, "network_name": "unet"}
    values = {"dataset_dir": "a", "target_dir": "b", "plan_overrides": "small.json", "output_dir": "run/stages"}
    with pytest.raises(UserError, match="--same_settings True"):
        Workflow("scanbridge_segmenter", ["train"], ids, bundle_root="new", **values).run()
    Workflow("scanbridge_segmenter", ["train"], ids | {"same_settings": True}, bundle_root="new", **values).run()
    assert same_weights(weights(Path("new")), weights(Path("run/stages/train/bundle")))


@only("0.2.0", "0.3.0")
def test_its_own_evaluate_config_gives_its_scores(release):
    configs = [f"run/bundle/configs/{name}.json" for name in ("inference", "evaluate")]
    bundle_run(config_file=configs, dataset_dir="a", split="all", output_dir="own")
    ours, theirs = (read(Path(f"{name}/metrics.json"))["summary"]["a"] for name in ("own", "scores"))
    for pieces, table in theirs.items():  # later releases add figures, and change none of these
        assert table["mean"].items() <= ours[pieces]["mean"].items()
        assert all(own.items() <= ours[pieces]["structures"][name].items() for name, own in table["structures"].items())


@only("0.2.0")
def test_its_translator_gives_its_pictures_through_our_configs_and_its_own(release):
    run("translate", "translator", "cirrus", "--out", "ours")
    bundle_run(config_file="translator/configs/inference.json", dataset_dir="cirrus", output_dir="own")
    stored, *new = (Image.open(f"{out}/cirrus_to_spectralis/images/scan0.png") for out in ("translated", "ours", "own"))
    for picture in new:
        np.testing.assert_array_equal(picture, stored)
