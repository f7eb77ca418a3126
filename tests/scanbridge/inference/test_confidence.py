import pytest
import torch
from helpers import make_plan

from scanbridge.metrics.confidence import assess

ORGAN = make_plan().labels[0]  # usually 1 ml
FLUID = ORGAN.model_copy(update={"always_present": False, "one_piece": False})


def probabilities(*structures):
    values = torch.tensor(structures).view(len(structures), 1, 1, -1)
    return torch.cat([1 - values.sum(dim=0, keepdim=True), values])


def test_confidence_is_the_expected_dice_of_the_kept_piece():
    assert assess(probabilities([0.9, 0.8, 0.1, 0.6]), [ORGAN], 0.5) == (pytest.approx(2 * 1.7 / 4.4, abs=1e-4), False)


def test_a_missing_organ_lowers_confidence_and_missing_fluid_does_not():
    partial = probabilities([1.0, 1.0, 0.0], [0.0, 0.0, 0.0])
    assert assess(partial, [ORGAN, ORGAN], 0.5) == (0.5, False)
    assert assess(partial, [ORGAN, FLUID], 0.5) == (1.0, False)
    assert assess(probabilities([0.0, 0.25]), [FLUID], 0.5) == (0.75, False)


@pytest.mark.parametrize(("values", "voxel"), [([0.0, 0.0], 1), ([1.0, 0.0], 0.001), ([0.55, 0.4, 0.4], 1)])
def test_nothing_a_speck_or_a_haze_is_unfamiliar(values, voxel):
    assert assess(probabilities(values), [ORGAN], voxel) == (0, True)


@pytest.mark.parametrize(("voxel", "unfamiliar"), [(0.01, False), (1, True)])
def test_a_doubtful_trace_of_fluid_does_not_make_a_scan_unfamiliar(voxel, unfamiliar):
    assert assess(probabilities([0.55, 0.4, 0.4]), [FLUID], voxel).unfamiliar == unfamiliar


@pytest.mark.parametrize(("usual", "unfamiliar"), [(None, False), (0.9, False), (0.95, True)])
def test_a_scan_is_unfamiliar_beside_a_network_that_is_usually_much_surer(usual, unfamiliar):
    assert assess(probabilities([2 / 3, 2 / 3]), [ORGAN], 1, usual).unfamiliar == unfamiliar  # a confidence of 0.8


def test_a_network_without_doubt_still_allows_some():
    assert not assess(probabilities([0.9, 0.9]), [ORGAN], 1, usual=0.999).unfamiliar
