import copy

import numpy as np
import pytest
import torch
from helpers import TINY, blob_folder, make_plan, run, same_weights
from ignite.engine import Events

from scanbridge.common.masks import IGNORED
from scanbridge.prediction import Probabilities
from scanbridge.runs.workflow import Workflow
from scanbridge.training import fitted_looks, teacher
from scanbridge.training.losses import DiceWeightedCELoss
from scanbridge.training.pseudo_labels import Guess, brightness_ranges, pseudo_label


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
        "train.steps=80",
        "adapt.steps=1",
    )
    return {"dataset_dir": source, "target_dir": target, "initial_bundle": folder / "run/stages/train/bundle"}


def self_trainer(boxes, tmp_path, **ids):
    ids |= {"train#trainer#train_handlers": []}
    return Workflow("scanbridge_segmenter", ["train", "adapt"], ids, bundle_root=tmp_path / "b", **boxes)[
        "train#trainer"
    ]


def forget(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.zero_()


def test_self_training_that_lowers_the_score_is_dropped(boxes, tmp_path):
    trainer = self_trainer(boxes, tmp_path, steps=4)
    trainer.add_event_handler(Events.ITERATION_STARTED(once=4), lambda: forget(trainer.network.dam(1)))
    start = copy.deepcopy(trainer.network.source.state_dict())
    trainer.run()
    assert trainer.kept.first_score > 0.5
    assert trainer.kept.round == 0
    assert same_weights(start, trainer.network.dam(1).state_dict())
    assert same_weights(start, trainer.network.source.state_dict())


def test_self_training_that_raises_the_score_is_kept(boxes, tmp_path, monkeypatch):
    scores = iter([0.5, 0.6])
    monkeypatch.setattr(teacher, "domain_score", lambda *_: next(scores))
    trainer = self_trainer(boxes, tmp_path, steps=2)
    trainer.run()
    assert trainer.kept.round == 1
    assert not same_weights(trainer.network.source.state_dict(), trainer.network.dam(1).state_dict())


@pytest.mark.parametrize("spoilt", [0, 1])
def test_it_starts_from_the_route_that_knows_the_target_best(boxes, tmp_path, spoilt):
    trainer = self_trainer(boxes, tmp_path, steps=1)
    for network in (trainer.network, trainer.teacher.network):
        forget(network.dam(1) if spoilt else network.source)
    trainer.run()
    assert trainer.kept.start == 1 - spoilt


def test_a_round_labels_a_bounded_share_of_many_cases(boxes, tmp_path):
    labeller = self_trainer(boxes, tmp_path).teacher
    rounds = [labeller.label(labeller.along(1), number, patches=1) for number in range(8)]
    assert {len(volumes) for volumes, _ in rounds} == {2}
    assert {index for volumes, _ in rounds for index in volumes} == {0, 1, 2, 3}
    assert len({score for _, score in rounds}) == 1


@pytest.mark.parametrize(("target_score", "is_large"), [(0.85, False), (0.4, True)])
def test_looks_turn_strong_only_for_a_target_that_is_known_badly(boxes, tmp_path, monkeypatch, target_score, is_large):
    data = {name: boxes[name] for name in ("dataset_dir", "target_dir")}
    ids = {"steps": 10, "patch": 32, "batch_size": 2, "train#trainer#train_handlers": []}
    configs = ["train", "random_appearance", "fitted_looks"]
    trainer = Workflow("scanbridge_segmenter", configs, ids, bundle_root=tmp_path / "b", **data)["train#trainer"]
    monkeypatch.setattr(
        fitted_looks, "label_free_score", lambda dataset, *_: target_score if dataset in trainer.targets else 0.9
    )
    strong = []
    trainer.add_event_handler(
        Events.ITERATION_COMPLETED, lambda: strong.append(trainer.sampler.appearance is trainer.strong_looks)
    )
    trainer.run()
    assert strong == [False, *[is_large] * 8, False]
    assert same_weights(trainer.network.source.state_dict(), trainer.network.dam(1).state_dict()) != is_large


def test_a_vessel_keeps_its_guess_where_the_light_is_uneven():
    vessels = np.zeros((1, 60, 60), dtype=bool)
    vessels[:, :, 4:30:5] = vessels[:, :, 5:31:5] = vessels[:, :, 55:57] = True
    light = np.where(np.arange(60) > 45, 5.0, 0)
    guess = guess_of(light - vessels, vessels)
    label = pseudo_label(guess, make_plan().labels, brightness_ranges([guess], 1), network_weight=0.25, margin=0.5)
    np.testing.assert_array_equal(label, vessels)
