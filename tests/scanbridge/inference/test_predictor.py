"""The interface to every model."""

import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import TINY, blob_folder, make_plan, reoriented, run, save, voxels
from torch.nn import functional as F

from scanbridge import Segmenter, UserError
from scanbridge.inference.inferer import SlabInferer
from scanbridge.io.reading import read_image
from scanbridge.io.scan import Scan
from scanbridge.metrics.assessment import UNTESTED, assess
from scanbridge.planning.anatomy import with_anatomy
from scanbridge.planning.signature import Signature
from scanbridge.prediction import Prediction, Probabilities
from scanbridge.prediction.grid import likeliest_classes
from scanbridge.runs.workflow import Workflow


class Thresholds:
    signature = Signature.of("left", "right")

    def predict(self, scan, hints):
        return Prediction.of_mask(scan, np.digitize(scan.volume, [65, 165]))


def smooth_probabilities(classes, seed=0):
    logits = 6 * torch.randn(1, classes, 3, 4, 4, generator=torch.Generator().manual_seed(seed))
    return F.interpolate(logits, (9, 20, 20), mode="trilinear")[0].softmax(dim=0)


@pytest.mark.parametrize("seed", range(3))
def test_the_likeliest_few_classes_give_the_mask_that_all_would_but_for_near_ties(seed):
    dense, size = smooth_probabilities(40, seed), (14, 47, 33)
    compact = Probabilities.joined(dense.split(2, dim=1))
    np.testing.assert_array_equal(compact.mask(), dense.argmax(dim=0))
    best, classes = F.interpolate(dense[None], size, mode="trilinear")[0].topk(2, dim=0)
    differs = likeliest_classes(compact, size) != classes[0]
    assert differs.float().mean() < 0.002
    assert ((best[0] - best[1])[differs] < dense.topk(9, dim=0).values[-1].max()).all()  # only near ties
    np.testing.assert_allclose(compact.of_class(7), dense[7], atol=1 / 9)
    np.testing.assert_array_equal(compact.in_background(np.s_[1:10, :, :], (11, 20, 20)).mask()[1:10], compact.mask())


def test_memory_does_not_grow_with_the_classes():
    def stored_bytes(structures):
        plan = make_plan().model_copy(update={"labels": make_plan().labels * structures})
        volume = torch.rand(1, 4, 16, 16)
        prediction = SlabInferer(plan).opinions(
            volume, lambda slabs, _: slabs[:, :1] * torch.arange(plan.classes)[:, None, None], 0
        )
        held = [prediction.probabilities, prediction.opinions[0].probabilities, prediction.consensus(plan.classes)]
        return sum(part.untyped_storage().nbytes() for each in held for part in (each.values, each.classes))

    assert stored_bytes(10) == stored_bytes(100) == 3 * 8 * 5 * 4 * 16 * 16


@pytest.mark.parametrize("codes", ["RAS", "PIL", "SLA"])
def test_a_mask_comes_back_to_its_scan_whatever_the_axes(tmp_path, codes):
    data = blob_folder(tmp_path, cases=1, spacing=(1, 2, 3), shape=(20, 16, 12))
    image, label = (reoriented(nib.load(data / f"{kind}/case0.nii.gz"), codes) for kind in ("images", "labels"))
    result = Segmenter.of(Thresholds()).segment(image)
    np.testing.assert_array_equal(result.mask.dataobj, label.dataobj)
    assert result.volumes["left"] == pytest.approx(5 * 8 * 6 * 6 / 1000)
    assert result.flags == [UNTESTED]


def test_a_picture_has_areas_and_an_uncertainty_from_its_opinions():
    pixels = np.zeros((10, 20), np.float32)
    pixels[2:6, 3:8] = 100
    assert Segmenter.of(Thresholds()).segment(pixels).areas == {"left": 20, "right": 0}
    scan = Scan.of_volume(pixels[..., None], np.eye(4), is_picture=True)
    doubt = Prediction.of_mask(scan, scan.volume > 50, [scan.volume > 500]).uncertainty()
    np.testing.assert_array_equal(doubt.volume, scan.volume / 2)


def test_an_anatomy_from_masks_flags_the_one_that_is_unlike_the_others():
    def mask(side):
        volume = np.zeros((40, 30, 20), np.uint8)
        volume[4 : 4 + side, 4 : 4 + side, 4 : 4 + side], volume[28:34, 12:18, 6:12] = 1, 2
        return Scan.of_volume(volume, np.diag([2.0, 1, 1, 1]))

    def flags(side, signature):
        scan = mask(side)
        return assess(Prediction.of_mask(scan, scan.volume, [scan.volume]), signature.labels).flags

    known = with_anatomy(Thresholds.signature, [mask(6)] * 5)
    assert known.labels[0].anatomy.volume == pytest.approx(0.432)
    assert flags(6, known) == flags(12, Thresholds.signature) == []
    assert "left is 8 times its usual volume" in flags(12, known)


def test_any_predictor_can_teach(tmp_path):
    source, target = blob_folder(tmp_path / "a"), blob_folder(tmp_path / "b", cases=1, seed=1)
    for kind in ("images", "labels"):  # other axes than the plan's
        file = target / f"{kind}/case0.nii.gz"
        save(file, voxels(file), affine=np.array([[0, 0, -1, 0], [1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]]))
    run(
        "adapt",
        "--method",
        "plain",
        "--source",
        source,
        "--target",
        target,
        "--out",
        tmp_path / "run",
        "--steps",
        1,
        *TINY,
    )
    paths = {"target_dir": target, "dataset_dir": source, "initial_bundle": tmp_path / "run/bundle"}
    teacher = Workflow("scanbridge_segmenter", ["train", "adapt"], bundle_root=tmp_path / "new", **paths)["teacher"]
    (volume,) = teacher.label(Thresholds(), 0, patches=100).values()
    left, right = (volume.image[0][volume.label == number] for number in (1, 2))
    truth = read_image(target / "labels/case0.nii.gz").volume
    assert len(left) * np.prod(teacher.plan.geometry.spacing) == pytest.approx(np.sum(truth == 1), rel=0.25)
    assert np.median(volume.image[0][volume.label == 0]) < np.median(left) < np.median(right)
    assert np.std(right) < 0.25 * (np.median(right) - np.median(left))


def test_a_mask_with_other_values_than_its_structures_is_refused():
    predictor = Thresholds()
    predictor.signature = Signature.of("only")
    with pytest.raises(UserError, match="holds 2"):
        Segmenter.of(predictor).segment(200 * np.eye(8))
