import copy

import numpy as np
import pytest
from helpers import failure, interrupt, read, same_weights, translator_workflow, vendor, weights
from ignite.engine import Events

from retouch_mdt.losses import ContentLoss


def states(network):
    return [copy.deepcopy(part.state_dict()) for part in (network.encoder, *network.transfers)]


def test_a_step_for_one_target_leaves_the_other_targets_modules_unchanged(retina, vgg_file, tmp_path):
    trainer = translator_workflow(retina, vgg_file, tmp_path / "bundle", steps=20)["train#trainer"]
    trainer.step(1, np.random.RandomState(0))  # the output layer starts at zero, so nothing learns before it has
    directions = set()
    for number in range(2, 14):  # twice round, so that Adam has momentum for every module
        source, (target,) = trainer.turns[(number - 1) % 6]
        before = states(trainer.network)
        trainer.step(number, np.random.RandomState(number))
        changed = [not same_weights(*pair) for pair in zip(before, states(trainer.network), strict=True)]
        assert changed == [True, *(route == target.route for route in (1, 2, 3))]
        directions.add((source.name, target.name))
    assert len(directions) == 6


def test_training_lowers_the_domain_loss(retina, vgg_file, tmp_path):
    data, target = vendor(retina, "Spectralis"), vendor(retina, "Cirrus")
    translator_workflow(data, vgg_file, tmp_path / "bundle", target=target, steps=100, batch_size=2).run()
    losses = [value for _, value in read(tmp_path / "bundle_work/translator/history.json")["curves"]["domain"]]
    assert np.mean(losses[-20:]) < 0.8 * np.mean(losses[:5])


def test_the_paper_preset_has_the_published_loss_and_schedule(retina, vgg_file, tmp_path):
    targets = [vendor(retina, name) for name in ("Spectralis", "Topcon")]
    configs = ("train", "train_paper")
    workflow = translator_workflow(
        vendor(retina, "Cirrus"), vgg_file, tmp_path / "b", configs, targets, steps=4, alpha=[1, 0]
    )
    trainer, rates = workflow["train#trainer"], []
    assert workflow["reference_batches"] == 0
    assert isinstance(trainer.identity_loss, ContentLoss)
    assert trainer.identity_loss.layer == "relu4_1"
    assert trainer.domain_loss.layers == ["relu1_2", "relu2_2", "relu3_2", "relu4_2"]
    assert not trainer.domain_loss.by_region
    assert not trainer.domain_loss.balanced
    assert [len(group) for _, group in trainer.turns] == [2]
    assert all(domain.histogram is None for domain in workflow["plan"].domains)

    before = states(trainer.network)
    trainer.add_event_handler(Events.ITERATION_STARTED, lambda: rates.append(trainer.optimizer.param_groups[0]["lr"]))
    workflow.run()
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4, 1e-4])
    assert set(trainer.state.output) == {"identity", "domain"}
    # A domain that weighs nothing learns nothing.
    assert [same_weights(*pair) for pair in zip(before, states(trainer.network), strict=True)] == [False, False, True]


def test_an_interrupted_translator_resumes_to_the_same_weights(retina, vgg_file, tmp_path):
    def workflow(name):
        return translator_workflow(retina, vgg_file, tmp_path / name, steps=9, checkpoint_seconds=0)

    workflow("whole").run()
    interrupt(workflow("broken")["train#trainer"], 5)
    workflow("broken").run()
    assert same_weights(weights(tmp_path / "whole"), weights(tmp_path / "broken"))


def test_mistakes_are_named(retina, tmp_path, capsys):
    command = ("train-translator", "--steps", 2, "--out", tmp_path, "--source")
    assert "two domains" in failure(capsys, *command, vendor(retina, "Cirrus"))
    assert "--set vgg=FILE" in failure(capsys, *command, retina, "--set", f"vgg={tmp_path / 'missing.pt'}")
