"""Pictures, single slices and ignored voxels, against medpy on the arrays that are left."""

from types import SimpleNamespace

import numpy as np
import pytest
from medpy.metric import binary
from scipy import ndimage

from scanbridge.io.scan import Scan
from scanbridge.metrics.scores import score_case

SPACING = np.array([0.7, 1.3, 2.1])


def blobs(seed, shape):
    random = np.random.default_rng(seed)
    return [ndimage.gaussian_filter(random.normal(size=shape), 2.5) > 0.01 for _ in range(2)]


def scored(pred, truth, known=True, **facts):
    affine = np.diag([*SPACING, 1])
    label = Scan.of_volume(np.where(known, truth, -1).astype(np.int16), affine)
    labelling = SimpleNamespace(read=lambda *_: label, structures=[SimpleNamespace(name="organ")], unlabelled=())
    item = {"label": "file", "labelling": labelling, "data": "a", "case": "b", "labels_trained_on": False}
    row, _ = score_case(Scan.of_volume(pred.astype(np.uint8), affine, **facts), item)
    return {key: value for key, value in row.items() if key.startswith(("dice", "asd", "hd95", "status"))}


def oracle(pred, truth, spacing, grid=None):
    def asd(steps):
        return (binary.asd(pred, truth, steps) + binary.asd(truth, pred, steps)) / 2

    row = {"status": "found", "dice": 100 * binary.dc(pred, truth)}
    if spacing is None:
        return pytest.approx(row | {"asd_pixels": asd(None), "hd95_pixels": binary.hd95(pred, truth)})
    in_mm = {"asd_mm": asd(spacing), "hd95_mm": binary.hd95(pred, truth, spacing)}
    return pytest.approx(row | {"asd_voxels": asd(grid)} | in_mm)


@pytest.mark.parametrize("seed", range(3))
def test_a_picture_has_an_outline_in_pixels(seed):
    pred, truth = blobs(seed, (40, 30))
    assert scored(pred[..., None], truth[..., None], is_picture=True) == oracle(pred, truth, None)


def test_a_volume_without_a_size_has_pixels():
    pred, truth = blobs(0, (20, 18, 16))
    assert scored(pred, truth, has_size=False) == oracle(pred, truth, None)


@pytest.mark.parametrize("axis", range(3))
def test_a_volume_of_one_slice_has_an_outline_in_millimetres(axis):
    pred, truth = blobs(axis, (40, 30))
    row = scored(np.expand_dims(pred, axis), np.expand_dims(truth, axis))
    assert row == oracle(pred, truth, np.delete(SPACING, axis))


def test_a_flat_structure_in_a_volume_is_all_surface():
    pred, truth = (np.pad(mask[..., None], 2) for mask in blobs(0, (40, 30)))
    assert scored(pred, truth) == oracle(pred, truth, SPACING)


@pytest.mark.parametrize("axis", range(3))
def test_sparsely_drawn_slices_score_as_a_volume_of_thick_slices(axis):
    pred, truth = blobs(axis, (26, 24, 22))
    drawn, known = (*[slice(None)] * axis, slice(2, None, 5)), np.zeros_like(truth)
    known[drawn] = True
    grid = np.where(np.arange(3) == axis, 5.0, 1.0)
    assert scored(pred, truth, known) == oracle(pred[drawn], truth[drawn], SPACING * grid, grid)


def test_a_single_drawn_slice_scores_as_a_picture():
    pred, truth = blobs(0, (26, 24, 9))
    known = np.zeros_like(truth)
    known[..., 4] = True
    assert scored(pred, truth, known) == oracle(pred[..., 4], truth[..., 4], SPACING[:2])


def test_an_ignored_hole_adds_no_surface():
    pred, truth = np.zeros((2, 30, 30, 1), bool)
    pred[4:24, 4:24] = truth[6:26, 5:27] = True
    known = np.ones_like(truth)
    known[10:18, 10:18] = False
    with_hole, whole = scored(pred, truth, known), scored(pred, truth)
    assert with_hole["dice"] == pytest.approx(100 * binary.dc(pred & known, truth & known))
    assert (with_hole["asd_mm"], with_hole["hd95_mm"]) == (whole["asd_mm"], whole["hd95_mm"])


def test_whatever_is_drawn_on_a_void_border_is_right():
    truth = np.pad(np.ones((8, 8, 1), bool), [(6, 6), (6, 6), (0, 0)])
    wider = ndimage.binary_dilation(truth, iterations=2)
    row = scored(wider, truth, truth | ~wider)
    assert (row["dice"], row["asd_mm"], row["hd95_mm"]) == (100, 0, 0)


def test_what_is_drawn_only_on_ignored_voxels_is_not_falsely_found():
    pred, _ = blobs(0, (12, 12, 12))
    assert scored(pred, np.zeros_like(pred), ~pred)["status"] == "absent"
