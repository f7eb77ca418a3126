"""What NIfTI, NRRD and MetaImage headers declare, contradict or leave out."""

import gzip

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import save, save_itk

from scanbridge.common.errors import UserError
from scanbridge.inference.memory import as_source
from scanbridge.io.reading import read_image, read_label, read_mask, read_scan
from scanbridge.io.writing import write_like
from scanbridge.planning.contract import Geometry
from scanbridge.transforms.load import LoadScand
from scanbridge.transforms.resample import planned_size

VOXELS = np.arange(120, dtype=np.uint8).reshape(4, 5, 6)
RAS = np.diag([1.0, 2, 3, 1])
LPS = np.diag([-1.0, -2, 3, 1])
AXES = "(1,0,0) (0,2,0) (0,0,3)"


def by_hand(path, *lines):
    voxels = VOXELS.tobytes("F")
    if path.suffix == ".mha":
        lines = ["NDims = 3", "DimSize = 4 5 6", *lines, "ElementType = MET_UCHAR", "ElementDataFile = LOCAL"]
    else:
        sizes = [] if any("sizes" in line for line in lines) else ["dimension: 3", "sizes: 4 5 6"]
        lines = ["NRRD0005", "type: uchar", "encoding: raw", *sizes, *lines, ""]
    if path.suffix == ".nhdr":
        path.with_suffix(".raw").write_bytes(voxels)
        lines[-1], voxels = f"data file: {path.stem}.raw", b""
    path.write_bytes("\n".join([*lines, ""]).encode() + voxels)
    return path


def assert_its_mask_pairs(path):
    scan, mask = read_image(path), path.with_name(f"mask{path.suffix}")
    write_like(read_scan(path), path, mask)
    np.testing.assert_array_equal(read_label(mask, scan).volume, VOXELS)


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr"])
@pytest.mark.parametrize(
    ("sizes", "directions", "kinds"),
    [
        ("1 4 5 6", f"none {AXES}", ["kinds: list domain domain domain"]),
        ("4 5 6 1", f"{AXES} none", ["kinds: space space space vector"]),
        ("1 4 5 6", f"none {AXES}", []),
        ("4 5 6 1", f"{AXES} none", []),
    ],
)
def test_one_channel_is_one_volume(tmp_path, name, sizes, directions, kinds):
    fields = ["dimension: 4", f"sizes: {sizes}", "space: RAS", f"space directions: {directions}", *kinds]
    scan = read_scan(by_hand(tmp_path / name, *fields))
    np.testing.assert_array_equal(scan.volume, VOXELS)
    np.testing.assert_allclose(scan.affine, RAS)
    assert scan.warning is None
    assert_its_mask_pairs(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "fields", "affine", "warning"),
    [
        ("a.nrrd", ["spacings: 1 2 3"], LPS, "no orientation"),
        ("a.nrrd", ["space: RAS", "spacings: 1 2 3"], LPS, "no orientation"),
        ("a.nrrd", ["dimension: 4", "sizes: 1 4 5 6", "spacings: nan 1 2 3"], LPS, "no orientation"),
        ("a.nrrd", ["space dimension: 3", f"space directions: {AXES}"], LPS, "no orientation"),
        ("a.nrrd", ["spacings: 1 2 nan"], np.diag([-1, -2, 1, 1]), "no voxel size along z"),
        ("a.nrrd", ["spacings: 1 2 3", 'units: "um" "um" "um"'], LPS * [1e-3, 1e-3, 1e-3, 1], None),
        (
            "a.nrrd",
            ["space: RAS", f"space directions: {AXES}", 'space units: "cm" "cm" "cm"'],
            RAS * [10, 10, 10, 1],
            None,
        ),
        ("a.mha", ["ElementSpacing = 1 2 3"], LPS, "no orientation"),
        ("a.mha", ["ElementSize = 1 2 3", "AnatomicalOrientation = RAI"], LPS, None),
        ("a.mha", ["ElementSpacing = 1 2 3", "AnatomicalOrientation = LPI"], RAS, "taken to be RAS"),
        ("a.mha", ["ElementSpacing = 1 2 3", "Orientation = -1 0 0 0 -1 0 0 0 1"], RAS, None),
    ],
)
def test_geometry_is_found_or_missed_aloud(tmp_path, name, fields, affine, warning):
    scan = read_scan(by_hand(tmp_path / name, *fields))
    np.testing.assert_allclose(scan.affine, affine)
    assert warning in scan.warning if warning else scan.warning is None
    assert_its_mask_pairs(tmp_path / name)


def test_a_volume_without_a_size_suits_only_a_model_that_needs_none(tmp_path):
    bare = nib.Nifti1Image(VOXELS, None)
    bare.header["pixdim"][1:4] = 0
    (tmp_path / "a.nii").write_bytes(bare.header.binaryblock + bytes(4) + VOXELS.tobytes("F"))
    for path in (by_hand(tmp_path / "a.nrrd"), by_hand(tmp_path / "a.mha"), tmp_path / "a.nii"):
        image = LoadScand()({"image": path})["image"]
        assert planned_size(image, Geometry.model_construct(unit="pixel", dimensions=2, spacing=(1, 1, 1))) == [4, 5, 6]
        with pytest.raises(UserError, match=f"{path.name}: the model needs a voxel size"):
            planned_size(image, Geometry.model_construct(unit="mm", dimensions=3, spacing=(1, 1, 1)))


@pytest.mark.parametrize(
    ("name", "field", "code"),
    [
        ("a.mha", "Modality = MET_MOD_CT", "CT"),
        ("a.mha", "Modality = MET_MOD_UNKNOWN", None),
        ("a.nrrd", "modality:=mri", "MR"),
        ("a.nrrd", "0008|0060:=OPT", "OPT"),
        ("a.nrrd", "DICOM_0008_0060_Modality:=CT", "CT"),
    ],
)
def test_a_declared_modality_is_kept(tmp_path, name, field, code):
    path = by_hand(tmp_path / name, field)
    loaded = LoadScand()({"image": path})["image"]
    assert (
        read_image(path).modality == as_source(sitk.ReadImage(str(path))).modality == as_source(loaded).modality == code
    )


def test_a_metaimage_scale_is_applied(tmp_path):
    path = by_hand(tmp_path / "a.mha", "ElementToIntensityFunctionSlope = 2", "ElementToIntensityFunctionOffset = -9")
    np.testing.assert_array_equal(read_image(path).volume, VOXELS * 2.0 - 9)


def test_nifti_is_known_by_its_content(tmp_path):
    content = save(tmp_path / "a.nii", VOXELS, affine=RAS).read_bytes()
    for name, stored in (("plain.nii.gz", content), ("packed.nii", gzip.compress(content))):
        (tmp_path / name).write_bytes(stored)
        for mask in (tmp_path / "out" / name, tmp_path / "mask.nrrd"):
            write_like(read_scan(tmp_path / name), tmp_path / name, mask)
            np.testing.assert_array_equal(read_label(mask, read_scan(tmp_path / "a.nii")).volume, VOXELS)
    with pytest.raises(UserError, match=r"Rename it to end in \.nrrd"):
        read_scan(by_hand(tmp_path / "b.nrrd").rename(tmp_path / "b.nii"))


@pytest.mark.parametrize(
    "sform",
    [
        nib.affines.from_matvec(RAS[:3, :3], [10, 0, 0]),
        nib.affines.from_matvec(np.diag([-1, 2, 3]), [3, 0, 0]),  # the same box, mirrored
        nib.affines.from_matvec(np.array([[0, 2.2, 0.4], [1.1, 0, 0], [0, 0, 3]]), [0, 4, 0]),
        None,
    ],
)
@pytest.mark.parametrize("suffix", [".nrrd", ".mha", ".nii.gz"])
def test_labels_pair_whichever_form_their_writer_followed(tmp_path, sform, suffix):
    image, path = nib.Nifti1Image(VOXELS, None), tmp_path / "scan.nii"
    image.set_qform(RAS, int(sform is not None))
    image.set_sform(sform, 2 * (sform is not None))
    nib.save(image, path)
    scan, theirs, ours = read_image(path), tmp_path / f"itk{suffix}", tmp_path / f"ours{suffix}"
    sitk.WriteImage(sitk.ReadImage(str(path)), str(theirs))
    write_like(read_scan(path), path, ours)
    labels = [theirs, ours, save(tmp_path / "nibabel.nii", VOXELS, affine=scan.affine)]
    for label in labels:
        for grid in (scan, *(read_mask(mask, path) for mask in labels)):
            np.testing.assert_array_equal(read_label(label, grid).volume, VOXELS)
    with pytest.raises(UserError, match="Save both on the same grid"):
        read_label(save_itk(tmp_path / "far.nrrd", VOXELS, nib.affines.from_matvec(RAS[:3, :3], [0, 0, 40])), scan)
