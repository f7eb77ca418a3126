"""One scan, however it is saved, gives one mask in space."""

import gzip
from itertools import permutations

import nibabel as nib
import numpy as np
import pytest
from helpers import read, reoriented, run, save, save_dicom, save_itk, voxels
from scipy.spatial.transform import Rotation

import scanbridge
from scanbridge.io.reading import read_label
from scanbridge.io.scan import Scan


@pytest.fixture(scope="module")
def model(adapted):
    return scanbridge.load(adapted)


@pytest.fixture(scope="module")
def ct(heart):
    image = nib.load(heart / "ct_train/ct_train_1003_image.nii.gz")
    return Scan.of_volume(image.get_fdata().round().astype(np.int16), image.affine)


@pytest.fixture(scope="module")
def mask(model, ct):
    result = model.segment(ct.volume, "ct", ct.affine).mask
    assert len(np.unique(result)) > 2
    return result


def test_every_format_gives_the_same_mask_and_no_patient_tag(adapted, ct, mask, tmp_path):
    scans, out = tmp_path / "scans", tmp_path / "out"
    save(scans / "one.nii", ct.volume, affine=ct.affine)
    save(scans / "trailing.nii.gz", ct.volume[..., None], affine=ct.affine)
    nib.save(nib.Nifti2Image(ct.volume, ct.affine), scans / "two.nii.gz")
    metres = nib.Nifti1Image(ct.volume, np.diag([1e-3, 1e-3, 1e-3, 1]) @ ct.affine)
    metres.header.set_xyzt_units("meter")
    metres.header["descrip"] = "Patient^Secret"
    nib.save(metres, scans / "metres.nii")
    for name in ("nrrd.nrrd", "mha.mha", "mhd.mhd"):
        save_itk(scans / name, ct.volume, ct.affine, PatientName="Patient^Secret")
    save_dicom(scans / "series", ct.volume, ct.affine)
    for clutter in (".DS_Store", "._one.nii", "Thumbs.db"):
        (scans / clutter).write_bytes(b"\0" * 300)

    run("segment", adapted, scans, "--out", out, "--uncertainty")
    cases = [case["case"] for case in read(out / "review.json")["cases"]]
    assert len(cases) == 8
    for case in cases:
        (file,) = (file for file in out.glob(f"{case}.*") if file.suffix != ".raw")
        assert (read_label(file, ct).volume != mask).sum() <= 2, case
    for file in (file for file in out.rglob("*") if file.is_file()):
        assert b"Secret" not in (gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes())


@pytest.mark.parametrize("seed", range(8))
def test_any_axis_order_and_a_slightly_oblique_header_give_the_same_mask(model, ct, mask, seed):
    random = np.random.default_rng(seed)
    codes = [pair[random.integers(2)] for pair in list(permutations(["LR", "PA", "IS"]))[random.integers(6)]]
    turn = Rotation.from_rotvec(random.uniform(-0.2, 0.2, 3)).as_matrix()
    affine = nib.affines.from_matvec(turn, random.uniform(-99, 99, 3)) @ ct.affine
    stored = reoriented(nib.Nifti1Image(ct.volume, affine), codes)
    result = model.segment(stored, "ct").mask
    np.testing.assert_allclose(result.affine, stored.affine)
    np.testing.assert_array_equal(reoriented(result, nib.aff2axcodes(ct.affine)).dataobj, mask)


def test_padding_metal_and_voxels_without_a_value_change_nothing(model, ct, mask):
    low, high = model.plan.domain("ct").scalings[0].window
    values = ct.volume.astype(np.float32)
    dark = np.flatnonzero(values <= low)
    assert dark.size > 100
    values.flat[dark[::2]], values.flat[dark[1::9]], values[values >= high] = -3024, np.nan, 30_000
    result = model.segment(values, affine=ct.affine)
    assert result.domain == "ct"
    np.testing.assert_array_equal(result.mask, mask)


def test_one_slice_is_segmented_in_the_models_plane_and_refused_across_it(adapted, model, ct, tmp_path):
    upright = reoriented(nib.Nifti1Image(ct.volume, ct.affine), "RAS")
    middle = upright.shape[1] // 2
    nib.save(upright.slicer[:, middle : middle + 1], tmp_path / "coronal.nii")
    run("segment", adapted, tmp_path / "coronal.nii", "--domain", "ct", "--out", tmp_path / "out")
    assert voxels(tmp_path / "out/coronal.nii").shape == (upright.shape[0], 1, upright.shape[2])
    assert voxels(tmp_path / "out/coronal.nii").any()
    with pytest.raises(scanbridge.UserError, match="one slice across the model's plane"):
        model.segment(upright.slicer[:, :, 9:10], "ct")
