import shutil

import pytest
from helpers import failure, read, run, voxels
from medpy.metric import binary


def test_model_and_saved_masks_score_alike_and_match_medpy(heart, adapted, tmp_path):
    run("evaluate", adapted, heart / "mr_train", "--out", tmp_path / "model")
    run("segment", adapted, heart / "mr_train", "--out", tmp_path / "masks")
    run("evaluate", "--predictions", tmp_path / "masks", heart / "mr_train", "--out", tmp_path / "saved")
    model, saved = (read(tmp_path / name / "metrics.json")["summary"]["mr"] for name in ("model", "saved"))
    assert model["as_segmented"] == saved["as_segmented"]
    assert model == read(adapted / "metrics.json")["domains"]["mr"]["after"]["summary"]

    mask, truth = voxels(tmp_path / "masks/mr_train_1007.nii.gz"), voxels(heart / "mr_train/mr_train_1007_label.nii.gz")
    dice = model["as_segmented"]["structures"]["left ventricle"]["dice"]["mean"]
    assert dice == pytest.approx(100 * binary.dc(mask == 500, truth == 500))
    assert dice > 50


def test_cases_whose_labels_were_trained_on_are_marked(heart, adapted, tmp_path, capsys):
    moved = shutil.copytree(heart, tmp_path / "moved")
    run("evaluate", adapted, moved, "--split", "all", "--out", tmp_path / "scores")
    marked = {row["case"] for row in read(tmp_path / "scores/metrics.json")["cases"] if row["labels_trained_on"]}
    uses = read(adapted / "splits.json")["cases"]
    assert marked == {case["case"] for case in uses if case["domain"] == "mr" and case["use"] == "train"}
    assert len(marked) == 4
    assert "flatter" in capsys.readouterr().out


def test_a_folder_without_any_of_the_masks_is_an_error(heart, tmp_path, capsys):
    message = failure(capsys, "evaluate", "--predictions", tmp_path, heart / "ct_train", "--out", tmp_path / "scores")
    assert "no mask for any of the cases ct_train_1003" in message
