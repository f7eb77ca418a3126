import nibabel as nib
import numpy as np
import pytest
from helpers import save
from scipy import ndimage

from scanbridge.common.errors import UserError
from scanbridge.io.reading import read_image, read_label
from scanbridge.io.scan import Scan

RANDOM = np.random.default_rng(0)
FIELD = ndimage.gaussian_filter(RANDOM.normal(size=(64, 64, 8)), (1.5, 1.5, 0))
TISSUE = ((FIELD - FIELD.min()) / np.ptp(FIELD)) ** 2  # from 0 to 1, and mostly dark
LABELS = np.arange(60).reshape(3, 4, 5) % 5


def read(voxels):
    return read_image(Scan.of_volume(voxels, np.eye(4))).volume


@pytest.mark.parametrize(
    ("kind", "mark"),
    [
        *[("f4", mark) for mark in (np.finfo("f4").max, np.finfo("f4").min, 1e20, np.inf, np.nan, -9999, 65535)],
        *[("f8", np.finfo("f8").max), ("f2", 65504), ("i2", -32768), ("i2", 32767), ("u2", 65535)],
        *[("i4", 2**31 - 1), ("i4", -(2**31)), ("u4", 2**32 - 1)],
    ],
)
def test_marks_for_missing_values_become_the_darkest(kind, mark):
    voxels = (5 + TISSUE * 1000).astype(kind)
    expected = voxels.copy()
    voxels[:3], expected[:3] = mark, voxels[3:].min()
    np.testing.assert_array_equal(read(voxels), expected.astype(np.float32))


@pytest.mark.parametrize(
    ("low", "high", "true", "stored"),
    [
        *[(0, high, "u2", "i2") for high in (33000, 40000, 65535)],
        *[(0, 250, "u1", "i1"), (-1000, 3000, "i2", "u2"), (-1000, 3000, "i4", "u4")],
    ],
)
@pytest.mark.parametrize("then", [None, ">"])
def test_a_cast_between_signed_and_unsigned_is_undone(low, high, true, stored, then):
    voxels = (low + TISSUE * (high - low)).astype(true)
    cast = voxels.view(stored)
    np.testing.assert_array_equal(read(cast.astype(then + stored) if then else cast), voxels)


def test_it_is_undone_under_a_scale_and_after_a_conversion_to_float(tmp_path):
    voxels = (TISSUE * 50000).astype(np.uint16)
    np.testing.assert_array_equal(read(voxels.view(np.int16).astype(np.float32)), voxels)
    image = nib.Nifti1Image(voxels.view(np.int16), np.eye(4))
    image.header.set_slope_inter(0.5, 0)
    nib.save(image, tmp_path / "a.nii")
    np.testing.assert_array_equal(read_image(tmp_path / "a.nii").volume, voxels / 2)


@pytest.mark.parametrize(("high", "kind"), [(150_000, "int16"), (150_000, "uint16"), (900, "uint8")])
def test_an_overflow_that_cannot_be_undone_is_refused(high, kind):
    with pytest.raises(UserError, match=f"overflowed {kind} and wrapped around"):
        read((TISSUE * high).astype(int).astype(kind))


@pytest.mark.parametrize("kind", ["u1", "i2", "u2"])
def test_scans_that_fill_their_type_stay_as_they_are(kind):
    limits = np.iinfo(kind)
    bordered = TISSUE.copy()
    bordered[:5] = 1
    for shares in (TISSUE, bordered, (TISSUE * 5 - 1).clip(0, 1), RANDOM.random(TISSUE.shape), TISSUE > 0.3):
        voxels = (limits.min + shares * float(limits.max - limits.min)).astype(kind)
        np.testing.assert_array_equal(read(voxels), voxels)


@pytest.mark.parametrize(("top", "kind"), [(6, "u1"), (13, "i1"), (201, "u1"), (2035, "i2"), (14175, "u2")])
def test_labels_that_nibabel_scaled_are_whole_again(tmp_path, top, kind):
    labels = np.where(LABELS == 4, top, LABELS)
    nib.save(nib.Nifti1Image(labels.astype(float), np.eye(4), dtype=kind), tmp_path / "a.nii")
    np.testing.assert_array_equal(read_label(tmp_path / "a.nii").volume, labels)
    converted = save(tmp_path / "b.nii", nib.load(tmp_path / "a.nii").get_fdata(dtype=np.float32))
    np.testing.assert_array_equal(read_label(converted).volume, labels)


@pytest.mark.parametrize(("labels", "cause"), [(LABELS * 205.0, "scaled to fit a byte"), (TISSUE * 4, "fractions")])
def test_scaled_labels_that_cannot_be_restored_are_refused(tmp_path, labels, cause):
    nib.save(nib.Nifti1Image(labels, np.eye(4), dtype=np.uint8), tmp_path / "a.nii")
    with pytest.raises(UserError, match=cause):
        read_label(tmp_path / "a.nii")
