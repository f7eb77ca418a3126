import numpy as np
import pytest
import torch
from helpers import make_plan, with_usual

from scanbridge.common.masks import IGNORED
from scanbridge.prediction import Probabilities
from scanbridge.training.losses import DiceWeightedCELoss
from scanbridge.training.pseudo_labels import Guess, brightness_ranges, pseudo_label
from scanbridge.training.sizes import size_biases, with_biases


def guess_of(image, guessed):
    probability = np.where(guessed, 0.95, 0.05)
    return Guess(
        image[None], guessed.astype(np.uint8), Probabilities.of(torch.tensor(np.stack([1 - probability, probability])))
    )


def test_brightness_corrects_a_shifted_guess_that_spills_into_air():
    truth = np.zeros((4, 40, 40), dtype=bool)
    truth[:, 10:26, 10:26] = True
    image = np.random.default_rng(0).normal(0, 0.1, truth.shape) + np.where(truth, 2, 0.8)
    image[:, 26:] = -1
    image[:, 17, 17] = 0.8  # a vessel
    guessed = np.roll(truth, 2, axis=2)
    guessed[:, 26:34, 12:24] = guessed[0, :2, :2] = True
    guess = guess_of(image, guessed)
    label = pseudo_label(guess, make_plan().labels, brightness_ranges([guess], 1), network_weight=0.25, margin=0.5)
    assert not (label[~truth] == 1).any()
    assert (label[truth] == 1).mean() > 0.98
    assert (label[:, 17, 17] == 1).all()
    assert (label[:, 29:] == 0).all()


def test_without_contrast_a_structure_neither_grows_nor_shrinks():
    guessed = np.zeros((4, 40, 40), dtype=bool)
    guessed[:, 10:30, 10:30] = True
    guess = guess_of(np.random.default_rng(0).uniform(size=guessed.shape), guessed)
    label = pseudo_label(guess, make_plan().labels, brightness_ranges([guess], 1), network_weight=0.25, margin=0)
    np.testing.assert_array_equal(label == 1, guessed)


def test_an_organ_of_unusual_brightness_is_not_taught_as_background():
    organ = np.zeros((4, 40, 40), dtype=bool)
    organ[:, 10:30, 10:30] = True
    noise = np.random.default_rng(0).normal(0, 0.05, organ.shape)
    guesses = [guess_of(noise + brightness * organ, organ) for brightness in (2, 2, 2, -2)]
    label = pseudo_label(
        guesses[-1], make_plan().labels, brightness_ranges(guesses, 1), network_weight=0.25, margin=0.5
    )
    np.testing.assert_array_equal(label, np.where(organ, IGNORED, 0))


def test_a_structure_that_saturates_the_window_keeps_its_dimmer_part():
    organ = np.zeros((4, 40, 40), dtype=bool)
    organ[:, 10:30, 10:30] = True
    image = organ.astype(float)
    image[:, 10:18] *= 0.95
    guess = guess_of(image, organ)
    label = pseudo_label(guess, make_plan().labels, brightness_ranges([guess], 1), network_weight=0.25, margin=0.5)
    np.testing.assert_array_equal(label == 1, organ)


def test_unsure_voxels_enter_no_loss():
    torch.manual_seed(0)
    logits, label = torch.randn(2, 3, 4, 6), torch.randint(3, (2, 1, 4, 6))
    label[..., 4:] = IGNORED
    loss = DiceWeightedCELoss()
    torch.testing.assert_close(loss(logits, label), loss(logits[..., :4], label[..., :4]))
    assert loss(logits, torch.full_like(label, IGNORED)) == 0


def test_a_vessel_keeps_its_guess_where_the_light_is_uneven():
    vessels = np.zeros((1, 60, 60), dtype=bool)
    vessels[:, :, 4:30:5] = vessels[:, :, 5:31:5] = vessels[:, :, 55:57] = True
    light = np.where(np.arange(60) > 45, 5.0, 0)
    guess = guess_of(light - vessels, vessels)
    label = pseudo_label(guess, make_plan().labels, brightness_ranges([guess], 1), network_weight=0.25, margin=0.5)
    np.testing.assert_array_equal(label, vessels)


def test_brightness_does_not_erode_a_structure_of_many_pieces():
    cells = np.zeros((1, 60, 60), dtype=bool)
    cells[:, 5:25, 5:25] = cells[:, 35:55, 35:55] = True
    image = np.random.default_rng(0).normal(0, 0.05, cells.shape) + cells
    image[:, 35:55, 50:55] = 0  # a pale rim
    guess, labels = guess_of(image, cells), [with_usual(make_plan().labels[0], one_piece=False)]
    np.testing.assert_array_equal(pseudo_label(guess, labels, brightness_ranges([guess], 1), 0.25, 0.5), cells)


def drawn_after_bias(logits, usual_voxels, spread, other_classes=0):
    """How many voxels of ten like scans a structure keeps, whose logits against the background are given."""
    logits = torch.stack([0 * logits, logits, *[0 * logits - 9] * other_classes])
    scan = Probabilities.of(logits.softmax(dim=0)[:, None, None])
    labels = [with_usual(make_plan().labels[0], volume=usual_voxels, volume_spread=spread)] * (1 + other_classes)
    return np.count_nonzero(with_biases(scan, size_biases([scan] * 10, labels, millilitres=1)).mask() == 1)


UNSURE = torch.linspace(-3, 1, 1000)  # a quarter of them are drawn


@pytest.mark.parametrize("other_classes", [0, 12])
@pytest.mark.parametrize("usual", [150, 250, 450])
def test_a_firm_size_is_restored_where_the_network_is_unsure(usual, other_classes):
    assert drawn_after_bias(UNSURE, usual, 0.1, other_classes) == pytest.approx(usual, abs=32)


def test_a_lesion_has_no_usual_size():
    assert drawn_after_bias(UNSURE, 450, spread=1.2) == 250


def test_a_small_organ_that_the_network_is_sure_of_stays_small():
    assert drawn_after_bias(40 * UNSURE, 1000, spread=0.1) == pytest.approx(250, abs=3)
