import csv

import nibabel as nib
import numpy as np
import pytest
from helpers import failure, read, run, save_dicom, voxels
from PIL import Image
from scipy import ndimage

from scanbridge.data.labels.maps import LabelMap
from scanbridge.data.labels.table import read_label_table
from scanbridge.io.reading import read_image


def scan(heart, number):
    return heart / f"mr_train/mr_train_{number}_image.nii.gz"


def test_segment_ranks_cases_with_their_volumes_and_previews(heart, adapted, tmp_path):
    for numbers in ((1001, 1002), (1002, 1003)):  # a second command adds to the list
        run("segment", adapted, *(scan(heart, number) for number in numbers), "--out", tmp_path)
    rows = list(csv.DictReader((tmp_path / "review.csv").read_text().splitlines()))
    assert sorted(row["case"] for row in rows) == ["mr_train_1001", "mr_train_1002", "mr_train_1003"]
    confidences = [float(row["confidence"]) for row in rows]
    assert (
        confidences == sorted(confidences) == [case["confidence"] for case in read(tmp_path / "review.json")["cases"]]
    )
    for row in rows:
        mask = nib.load(tmp_path / f"{row['case']}.nii.gz")
        millilitres = (np.asarray(mask.dataobj) == 500).sum() * np.prod(mask.header.get_zooms()) / 1000
        assert float(row["left ventricle (ml)"]) == pytest.approx(millilitres, rel=1e-3)
        preview = np.asarray(Image.open(tmp_path / f"previews/{row['case']}.png"))
        assert (preview[..., 0] != preview[..., 1]).any()  # tinted
    assert not (tmp_path / "uncertainty").exists()


def test_the_uncertainty_map_lies_on_the_scans_grid_and_follows_the_masks_edges(heart, adapted, tmp_path):
    run("segment", adapted, scan(heart, 1001), "--uncertainty", "--out", tmp_path)
    mask, unsure = (voxels(folder / "mr_train_1001.nii.gz") for folder in (tmp_path, tmp_path / "uncertainty"))
    written = nib.load(tmp_path / "uncertainty/mr_train_1001.nii.gz")
    np.testing.assert_array_equal(written.affine, nib.load(scan(heart, 1001)).affine)
    edges = ndimage.morphological_gradient(mask, 3) > 0
    assert 100 >= unsure.max() > unsure[edges].mean() > 10 * unsure[~edges].mean()


def test_an_edited_list_is_not_overwritten(heart, adapted, tmp_path, capsys):
    run("segment", adapted, scan(heart, 1001), "--out", tmp_path)
    (tmp_path / "review.csv").write_text("my notes")
    assert "changed since" in failure(capsys, "segment", adapted, scan(heart, 1002), "--out", tmp_path)
    assert (tmp_path / "review.csv").read_text() == "my notes"


def test_a_run_segments_and_ranks_all_target_scans(adapted):
    cases = [case["case"] for case in read(adapted / "metrics.json")["domains"]["ct"]["review"]]
    assert sorted(cases) == sorted(file.name[:-7] for file in (adapted / "masks/target-1").glob("*.nii.gz"))
    listed = (adapted / "report.html").read_text().partition("Cases to review")[2]
    assert len(cases) == 6
    assert sorted(cases, key=listed.index) == cases


def test_an_uncertainty_map_does_not_outlive_its_mask(heart, adapted, tmp_path):
    run("segment", adapted, scan(heart, 1001), scan(heart, 1002), "--uncertainty", "--out", tmp_path)
    run("segment", adapted, scan(heart, 1001), "--out", tmp_path)
    assert [file.name for file in (tmp_path / "uncertainty").iterdir()] == ["mr_train_1002.nii.gz"]


def test_a_series_gets_its_mask_as_a_seg_and_no_other_scan_does(heart, adapted, tmp_path, capsys):
    image, out = nib.load(scan(heart, 1001)), tmp_path / "out"
    uids = {"StudyInstanceUID": "1.2", "FrameOfReferenceUID": "1.3"}
    series = save_dicom(tmp_path / "p1", image.get_fdata(), image.affine, Modality="MR", **uids)
    options = ("--format", "dicom-seg", "--out", out)
    assert "is no DICOM series" in failure(capsys, "segment", adapted, series, scan(heart, 1002), *options)
    assert not out.exists()
    run("segment", adapted, series, *options)
    seg = LabelMap.read(out / "dicom-seg/p1.dcm", read_label_table(out), read_image(series))
    assert seg.scan.voxels.any()
    np.testing.assert_array_equal(seg.as_values(read_label_table(out)).volume, voxels(out / "p1.nii.gz"))
