import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from helpers import blob_folder, failure, reoriented, run, save, voxels
from monai.bundle import run as bundle_run
from PIL import Image

from scanbridge.common.errors import user_error_behind
from scanbridge.installed import installed_bundle

NAMES = ["left", "right"]
PROBLEMS = {
    "case0.nii.gz": "no label has its name",
    "stray.nii.gz": "no image has its name",
    "case1.nii.gz": "voxels away from its image",
    "case2.nii.gz": "undeclared label values [9]",
    "case3.nii.gz": "every voxel has the same value",
    "case4.nii.gz": "Check its header's voxel size and unit",
    "twin.nii": "is the same scan as",
    "other": "has no structure called 'right'",
}


@pytest.fixture
def faulty(tmp_path):
    folder = blob_folder(tmp_path / "source", cases=7, names=NAMES)
    images, labels = (folder.joinpath(name).rename(folder / f"{name}Tr") for name in ("images", "labels"))
    (labels / "case0.nii.gz").rename(labels / "stray.nii.gz")
    label = voxels(labels / "case1.nii.gz")
    save(labels / "case1.nii.gz", label, spacing=(1, 1, 2))
    save(labels / "case2.nii.gz", np.where(label == 2, 9, label).astype(np.uint8))
    save(images / "case3.nii.gz", np.zeros(label.shape))
    for kind, test in ((images, folder / "imagesTs"), (labels, folder / "labelsTs")):
        save(kind / "case4.nii.gz", voxels(kind / "case4.nii.gz"), spacing=(10, 10, 10))
        test.mkdir()
        nib.save(reoriented(nib.load(kind / "case5.nii.gz"), "PIL"), test / "twin.nii")
    return [folder, blob_folder(tmp_path / "other", names=["Left", "middle"], seed=1)]


def assert_all_problems(message):
    assert f"{len(PROBLEMS)} problems found" in message
    for name, cause in PROBLEMS.items():
        assert any(f"{name}: " in line and cause in line for line in message.splitlines()), name


def test_check_and_training_report_every_problem_at_once(faulty, tmp_path, capsys):
    assert_all_problems(failure(capsys, "check", *faulty))
    assert_all_problems(failure(capsys, "train", "--source", *faulty, "--out", tmp_path / "run"))
    config = str(installed_bundle("scanbridge_segmenter") / "configs/train.json")
    with pytest.raises(RuntimeError) as raised:
        bundle_run(config_file=config, bundle_root=str(tmp_path / "run"), dataset_dir=list(map(str, faulty)))
    assert_all_problems(str(user_error_behind(raised.value)))
    assert not (tmp_path / "run").exists()


def test_a_flood_of_one_problem_hides_no_other(tmp_path, capsys):
    folder = blob_folder(tmp_path / "data", cases=60, shape=(4, 4, 4))
    for number in range(1, 60):
        (folder / f"images/case{number}.nii.gz").unlink()
    save(folder / "images/twin.nii", voxels(folder / "images/case0.nii.gz"))
    message = failure(capsys, "check", folder)
    assert "is the same scan as" in message
    assert "and 19 more like these" in message


def test_what_only_looks_wrong_is_a_warning(tmp_path, capsys):
    source = blob_folder(tmp_path / "a", cases=4, spacing=(1.5, 1.5, 1.5))
    for kind in ("images", "labels"):
        save(source / kind / "case0.nii.gz", voxels(source / kind / "case0.nii.gz"))
    save(source / "labels/case1.nii.gz", np.zeros((20, 20, 12)), spacing=(1.5, 1.5, 1.5))
    run("check", source, blob_folder(tmp_path / "b", spacing=(0.15, 0.15, 0.15), seed=1))
    warnings = capsys.readouterr().err
    for text in ("case0.nii.gz: has a spacing of exactly 1", "case1.nii.gz: is empty", "b: its field of view is 3 mm"):
        assert text in warnings


def test_a_table_saved_on_windows_is_read(tmp_path, capsys):
    folder = blob_folder(tmp_path / "data")
    table = json.dumps({"labels": {"background": 0, "Hépar": 1, "rein": 2}}, indent=1, ensure_ascii=False)
    for encoding in ("utf-8-sig", "utf-16"):
        (folder / "dataset.json").write_text(table, encoding=encoding, newline="\r\n")
        run("check", folder)
        assert "Hépar, in 3 cases" in capsys.readouterr().out
    (folder / "dataset.json").write_text(table, encoding="cp1252")
    assert "save it as UTF-8" in failure(capsys, "check", folder)


def test_the_sheet_shows_a_wrong_header_and_not_a_different_axis_order(heart, tmp_path):
    original = nib.load(heart / "ct_train/ct_train_1001_image.nii.gz")
    flipped = nib.Nifti1Image(original.dataobj, np.diag([1, 1, -1, 1]) @ original.affine)
    sheets = {}
    for name, image in {"original": original, "turned": reoriented(original, "SAL"), "flipped": flipped}.items():
        (tmp_path / name).mkdir()
        nib.save(image, tmp_path / name / "scan.nii")
        run("check", heart / "mr_train", f"ct={tmp_path / name}", "--sheet", tmp_path / f"{name}.png")
        sheets[name] = np.asarray(Image.open(tmp_path / f"{name}.png"), dtype=float)
    assert np.abs(sheets["original"] - sheets["turned"]).max() <= 1
    assert np.abs(sheets["original"] - sheets["flipped"]).max() > 100


def test_check_counts_the_voxels_of_a_real_seg(real_data, tmp_path, capsys):
    shutil.copytree(real_data / "formats/dicom_seg", tmp_path / "data", ignore=shutil.ignore_patterns("partial*"))
    run("check", tmp_path / "data")
    assert "Liver, in 1 case, with 107,098 voxels" in capsys.readouterr().out
