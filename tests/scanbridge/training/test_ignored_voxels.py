"""Ignored voxels on their way through planning, the cache, batches, augmentation and the validation curve."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import make_plan, save
from monai.transforms import Compose
from torch.nn import functional as F

from scanbridge.common.masks import IGNORED, resampled_label
from scanbridge.data.dataset import Case, Structure
from scanbridge.data.labels.labelling import Labelling
from scanbridge.planning.survey import survey_scan
from scanbridge.sampling.cache import VolumeCache
from scanbridge.sampling.slabs import SlabSampler
from scanbridge.training.validation import DiceValidator
from scanbridge.transforms import LoadScand, RandSlabAffined
from scanbridge.transforms.appearance import RandAppearanced

CPU = torch.device("cpu")
ORGAN = Structure("organ", (1,))
LABELLING = Labelling((ORGAN, Structure("ignore", (9,))), (ORGAN,))
GRID = np.indices((40, 32, 32))
BALL = (np.linalg.norm(GRID - 16, axis=0) < 13).astype(np.uint8)
SPARSE = np.where(GRID[0] % 5 == 0, BALL, 9).astype(np.uint8)


def case_of(folder, label):
    """Each slice is as bright as its number."""
    return Case("a", (save(folder / "image.nii", GRID[0].astype(np.float32)),), save(folder / "label.nii", label))


def cache_of(folder, label):
    case = case_of(folder, label)
    item = {"image": case.image, "label": case.label, "labelling": LABELLING}
    return VolumeCache([item], Compose([LoadScand(with_label=True)]), make_plan(), folder / "cache")


def test_slabs_are_centred_on_drawn_slices_and_keep_their_ignored_voxels(tmp_path):
    label = np.where(GRID[2] % 4 == 0, 9, SPARSE).astype(np.uint8)
    sampler = SlabSampler(cache_of(tmp_path, label), make_plan(), RandSlabAffined((16, 16), 0, 0, 0, 0, 0), 128, 0.3)
    batch = sampler.batch(np.random.RandomState(0), CPU)
    assert set(batch["image"][:, 0, 1, 8, 8].round().tolist()) == set(range(0, 40, 5))
    assert (batch["label"] == IGNORED).sum(dim=(1, 2, 3)).tolist() == [16 * 16 / 4] * 128


def test_the_validation_curve_does_not_judge_ignored_voxels(tmp_path):
    prediction = SimpleNamespace(mask=np.where(SPARSE == 9, 1, BALL))
    inferer = SimpleNamespace(segment=lambda *_: prediction, plan=SimpleNamespace(labels=[]))
    validator = DiceValidator(CPU, cache_of(tmp_path, SPARSE), torch.nn.Linear(1, 1), inferer)
    validator.run()
    assert validator.state.metrics["validation_dice"] == 1


def test_a_partly_ignored_structure_is_not_repainted():
    image = torch.rand(8, 1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    label = torch.ones(8, 3, 16, 16, dtype=torch.long)
    label[..., 8:] = 0
    label[:4, :, :2] = IGNORED
    change = RandAppearanced(share=1, curves=0, structures=1, convolutions=0, degrade=0).set_random_state(0)
    differences = (change({"image": image, "label": label})["image"] - image).abs().amax(dim=(1, 2, 3, 4))
    assert differences[:4].max() < 1e-3 < differences[4:].min()


@pytest.mark.parametrize("slices", [8, 10, 13, 20])
def test_thicker_slices_keep_every_drawn_one(slices):
    label = np.where(GRID[0] % 5 == 0, GRID[0], IGNORED)
    assert set(resampled_label(label, (slices, 9, 50))[:, 0, 0]) - {IGNORED} == set(range(0, 40, 5))


@pytest.mark.parametrize("size", [(13, 45, 32), (64, 7, 21)])
def test_a_whole_label_is_resampled_as_by_pytorch(size):
    label = torch.randint(9, (1, 1, *BALL.shape), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    expected = F.interpolate(label, size, mode="nearest-exact")[0, 0].numpy()
    np.testing.assert_array_equal(resampled_label(label[0, 0].numpy(), size), expected, strict=True)


@pytest.mark.parametrize(
    ("label", "share", "tolerance"),
    [
        (SPARSE, 1, 0.05),
        (np.where(BALL, 1, 9 * (np.linalg.norm(GRID - 16, axis=0) < 15)), 1, 0),  # an unsure rim
        (np.where((GRID[1] == 16) & BALL, 9, BALL), 1 - BALL[:, 16].sum() / BALL.sum(), 1e-9),  # a cut through it
    ],
)
def test_the_planner_measures_the_organ_and_not_what_was_drawn_of_it(tmp_path, label, share, tolerance):
    (organ,) = survey_scan(case_of(tmp_path, label.astype(np.uint8)), LABELLING).structures.values()
    assert organ.one_piece
    assert organ.volume == pytest.approx(share * BALL.sum() / 1000, rel=tolerance)


def test_a_filled_slice_lends_the_organ_no_intensities(tmp_path):
    label = np.where(GRID[0] % 10 == 0, BALL, 9).astype(np.uint8)
    case = Case("a", (save(tmp_path / "image.nii", 100 * BALL),), save(tmp_path / "label.nii", label))
    assert survey_scan(case, LABELLING).structures[1].intensities.tolist() == [[100, 100]]
