import copy

import numpy as np
import pytest
import torch
from helpers import TINY, blob_folder, make_plan, run, same_weights

from scanbridge.runs.workflow import Workflow
from scanbridge.training import teacher
from scanbridge.training.losses import UNSURE, DiceWeightedCELoss
from scanbridge.training.pseudo_labels import Guess, brightness_ranges, pseudo_label


def guess_of(image, guessed):
    probability = np.where(guessed, 0.95, 0.05)
    return Guess(image[None], guessed.astype(np.uint8), np.stack([1 - probability, probability]))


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
    np.testing.assert_array_equal(label, np.where(organ, UNSURE, 0))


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
    label[..., 4:] = UNSURE
    loss = DiceWeightedCELoss()
    torch.testing.assert_close(loss(logits, label), loss(logits[..., :4], label[..., :4]))
    assert loss(logits, torch.full_like(label, UNSURE)) == 0


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    """A model that knows two boxes, planned for a target that shows the same."""
    folder = tmp_path_factory.mktemp("boxes")
    source, target = blob_folder(folder / "a"), blob_folder(folder / "b", cases=4, seed=1)
    run(
        "adapt",
        "--source",
        source,
        "--target",
        target,
        "--out",
        folder / "run",
        *TINY,
        "train.steps=120",
        "adapt.steps=1",
    )
    return {"dataset_dir": source, "target_dir": target, "initial_bundle": folder / "run/stages/train/bundle"}


def self_trainer(boxes, tmp_path, **ids):
    ids |= {"train#trainer#train_handlers": []}
    configs = ["train", "random_appearance", "adapt"]
    return Workflow("scanbridge_segmenter", configs, ids, bundle_root=tmp_path / "b", **boxes)["train#trainer"]


@pytest.mark.parametrize(("learning_rate", "kept"), [(1e-5, 2), (0.5, 0)])
def test_a_round_that_drifts_is_undone(boxes, tmp_path, learning_rate, kept):
    trainer = self_trainer(boxes, tmp_path, steps=4, rounds=2, learning_rate=learning_rate, tolerance=0.1)
    start = copy.deepcopy(trainer.network.dam(1).state_dict())
    trainer.run()
    assert trainer.kept.best > 0.5
    assert trainer.kept.round == kept
    assert same_weights(start, trainer.network.dam(1).state_dict()) == (kept == 0)
    assert same_weights(start, trainer.network.source.state_dict())


def test_the_anchor_keeps_the_sources_say_in_the_pseudo_labels(boxes, tmp_path):
    def labelled_voxels(anchor):
        labeller = self_trainer(boxes, tmp_path, anchor=anchor).teacher
        for parameter in labeller.network.dam(1).parameters():  # a route that has forgotten everything
            parameter.zero_()
        return sum((volume.label > 0).sum() for volume in labeller.label(0)[0].values())

    assert labelled_voxels(0.5) > labelled_voxels(0) == 0


def test_a_round_labels_a_bounded_share_of_many_cases(boxes, tmp_path, monkeypatch):
    monkeypatch.setattr(teacher, "JUDGED_SLICES", 1)
    monkeypatch.setattr(teacher, "FURTHER_SLICES", 1)
    labeller = self_trainer(boxes, tmp_path).teacher
    rounds = [labeller.label(number) for number in range(8)]
    assert {len(volumes) for volumes, _ in rounds} == {2}
    assert {index for volumes, _ in rounds for index in volumes} == {0, 1, 2, 3}
    assert len({score for _, score in rounds}) == 1
