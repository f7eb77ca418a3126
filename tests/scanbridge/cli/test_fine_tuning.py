import shutil

import nibabel as nib
import numpy as np
import pytest
from helpers import TINY, adapt_arguments, blob_folder, failure, read, run, save, weights


def corrected_folder(heart, model, folder):
    """Three scans, and their masks from `segment`, corrected in place."""
    (folder / "images").mkdir(parents=True)
    names = [f"ct_train_{number}" for number in (1001, 1002, 1004)]
    for name in names:
        shutil.copy(heart / f"ct_train/{name}_image.nii.gz", folder / f"images/{name}.nii.gz")
    run("segment", model, folder / "images", "--out", folder / "labels")
    for name in names:
        truth = nib.load(heart / f"ct_train/{name}_label.nii.gz")
        values = np.asarray(truth.dataobj)
        save(folder / f"labels/{name}.nii.gz", values * np.isin(values, (205, 420, 500, 820)), affine=truth.affine)
    return folder


def target_dice(model, heart, out):
    run("evaluate", model, heart / "ct_train", "--out", out)
    metrics = read(out / "metrics.json")
    assert not any(row["labels_trained_on"] for row in metrics["cases"])
    return metrics["summary"]["ct"]["as_segmented"]["mean"]["dice"]["mean"]


def test_three_corrected_cases_raise_the_target_and_leave_the_source(heart, adapted, tmp_path):
    data = corrected_folder(heart, adapted, tmp_path / "corrected")
    run("train", "--from", adapted, "--source", data, "--out", tmp_path / "run", "--steps", 100)
    before, after = weights(adapted / "bundle"), weights(tmp_path / "run/bundle")
    assert {name.split(".")[0] for name in after if not after[name].equal(before[name])} == {"dams"}
    assert target_dice(tmp_path / "run", heart, tmp_path / "a") > target_dice(adapted, heart, tmp_path / "b") + 5
    assert "fine-tuned on labels of its own" in (tmp_path / "run/bundle/docs/README.md").read_text()


@pytest.mark.parametrize("method", ["bridge", "none"])
def test_the_source_stays_whether_or_not_its_data_is_given(heart, tmp_path, method):
    run(*adapt_arguments(heart, tmp_path / "first", "--steps", 4, "--method", method, "--network", "unet"))
    run("train", "--from", tmp_path / "first", "--source", heart, "--out", tmp_path / "run", "--steps", 2)
    before, after = weights(tmp_path / "first/bundle"), weights(tmp_path / "run/bundle")
    assert all(after[name].equal(value) for name, value in before.items() if name.startswith("source"))
    assert [domain["route"] for domain in read(tmp_path / "run/bundle/plan.json")["domains"]] == [0, 1]
    assert {"before", "after"} <= set(read(tmp_path / "run/metrics.json")["domains"]["ct"])


def test_corrections_go_to_the_adapted_domain_which_then_answers(tmp_path):
    source, target, corrected = (blob_folder(tmp_path / name, seed=seed) for seed, name in enumerate("abc"))
    run("adapt", "--source", source, "--target", target, "--out", tmp_path / "first", "--steps", 2, *TINY)
    run("train", "--from", tmp_path / "first", "--out", tmp_path / "run", "--steps", 1, "--source", corrected)
    assert [domain["corrected"] for domain in read(tmp_path / "run/bundle/plan.json")["domains"]] == [False, True]
    run("segment", tmp_path / "run", blob_folder(tmp_path / "new", seed=3), "--out", tmp_path / "masks")
    assert [row["domain"] for row in read(tmp_path / "masks/review.json")["cases"]] == ["b"] * 3


def test_no_corrected_case_is_lost_to_validation(heart, adapted, tmp_path, capsys):
    command = ("train", "--from", adapted, "--out", tmp_path / "run", "--steps", 1, "--source", heart / "ct_train")
    assert "Put their cases in one" in failure(capsys, *command, f"more={heart / 'ct_train'}")
    run(*command)
    uses = [case["use"] for case in read(tmp_path / "run/splits.json")["cases"] if case["domain"] == "ct"]
    assert "validation" not in uses
