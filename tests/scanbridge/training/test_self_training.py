import copy
import shutil

import numpy as np
import pytest
import torch
from helpers import TINY, blob_folder, interrupt, run, same_weights, weights
from ignite.engine import Events

import scanbridge
from scanbridge.common.errors import UserError
from scanbridge.planning.plan import Plan
from scanbridge.runs.workflow import Workflow
from scanbridge.training import correcting, phases
from scanbridge.training.phases import Phases


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    """A model that knows two boxes, planned for a target that shows the same."""
    folder = tmp_path_factory.mktemp("boxes")
    source, target = blob_folder(folder / "a", cases=8), blob_folder(folder / "b", cases=4, seed=1)
    data = ("--source", source, "--target", target)
    run("adapt", "--method", "plain", *data, "--out", folder / "run", *TINY, "train.steps=80")
    return {"dataset_dir": source, "target_dir": target, "initial_bundle": folder / "run/bundle"}


@pytest.fixture
def short_phases(monkeypatch):
    monkeypatch.setattr(phases, "FEWEST_JUDGE_STEPS", 1)
    monkeypatch.setattr(phases, "SHORTEST_ROUND", 3)
    monkeypatch.setattr(correcting, "FEWEST_STEPS", 1)


def adapting(boxes, root, **ids):
    return Workflow("scanbridge_segmenter", ["train", "adapt"], {"batch_size": 2} | ids, bundle_root=root, **boxes)


def forget(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.zero_()


def route(bundle, number):
    prefix = f"dams.{number - 1}." if number else "source."
    return {name.removeprefix(prefix): value for name, value in weights(bundle).items() if name.startswith(prefix)}


@pytest.mark.parametrize("steps", [1, 2, 17, 1333, 1334, 7000])
def test_the_phases_share_all_steps_and_the_rounds_lie_in_self_training(steps):
    shared = Phases(steps, 0.3, 0.15, 8)
    assert shared.widening + shared.self_training + shared.judge == steps
    assert (shared.judge > 0) == (steps >= 1334)
    assert shared.widening + 1 == shared.round_starts[0] <= shared.round_starts[-1] <= shared.student_steps


def test_shares_that_leave_no_self_training_are_refused():
    with pytest.raises(UserError, match="less than 1"):
        Phases(100, 0.7, 0.3, 8)


def test_every_step_learns_from_the_source_and_the_source_keeps_its_route(boxes, tmp_path):
    trainer, losses = adapting(boxes, tmp_path / "b", steps=10)["train#trainer"], []
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: losses.append(sorted(trainer.state.output)))
    trainer.run()
    assert losses == [["source_loss"]] * 3 + [["source_loss", "target_loss"]] * 7
    assert same_weights(route(tmp_path / "b", 0), route(boxes["initial_bundle"], 0))


@pytest.mark.parametrize("spoilt", ["average", "before"])
def test_the_better_of_the_models_before_and_after_is_kept(boxes, tmp_path, spoilt):
    trainer = adapting(boxes, tmp_path / "b", steps=20, learning_rate=1e-4)["train#trainer"]
    trainer.add_event_handler(Events.ITERATION_STARTED(once=20), lambda: forget(getattr(trainer, spoilt).dam(1)))
    trainer.run()
    assert same_weights(route(tmp_path / "b", 1), route(tmp_path / "b", 0)) == (spoilt == "average")
    assert all(value.any() for value in route(tmp_path / "b", 1).values() if value.ndim > 1)


@pytest.mark.parametrize("is_mild", [True, False])
def test_the_unadapted_model_teaches_only_if_it_knows_the_target(boxes, tmp_path, is_mild):
    trainer = adapting(boxes, tmp_path / "b", steps=4, learning_rate=1e-5)["train#trainer"]
    if not is_mild:
        forget(trainer.before.dam(1))
    trainer.run()
    assert trainer.progress.is_mild_shift == is_mild


def test_a_round_labels_a_bounded_share_of_many_cases(boxes, tmp_path):
    trainer = adapting(boxes, tmp_path / "b")["train#trainer"]
    rounds = [trainer.teacher.label(trainer._predictor(trainer.before, None), number, 1) for number in range(12)]
    assert {len(volumes) for volumes in rounds} == {1}
    assert {index for volumes in rounds for index in volumes} == {0, 1, 2, 3}


def test_the_judge_is_another_network_whose_opinion_makes_the_scores(boxes, tmp_path, short_phases):
    adapting(boxes, tmp_path / "b", steps=90, widening_share=0, judge_share=0.9)["train#trainer"].run()
    target, scan = Plan.of_bundle(tmp_path / "b").domain("b"), boxes["target_dir"] / "images/case0.nii.gz"
    assert (target.route, target.judge_route) == (1, 2)
    assert min(*target.judge.agreement, *target.held_out_dice) > 0.8
    first = scanbridge.load(tmp_path / "b").segment(scan)
    assert 0.7 < first.confidence <= max(target.held_out_dice)

    shutil.copytree(tmp_path / "b", tmp_path / "c")
    blind = {name: value * (not name.startswith("dams.1.")) for name, value in weights(tmp_path / "b").items()}
    torch.save(blind, tmp_path / "c/models/model.pt")
    second = scanbridge.load(tmp_path / "c").segment(scan)
    assert np.array_equal(second.mask.dataobj, first.mask.dataobj)
    assert second.confidence == 0

    # Fine-tuning outdates the judge, which is then no longer asked.
    run("train", "--from", tmp_path / "c", "--source", boxes["target_dir"], "--out", tmp_path / "tuned", "--steps", 1)
    assert scanbridge.load(tmp_path / "tuned").segment(scan).confidence > 0.7


def test_it_resumes_exactly_from_every_phase(boxes, tmp_path, short_phases):
    data = boxes | {"dataset_dir": [boxes["dataset_dir"], f"b={blob_folder(tmp_path / 'corrected', seed=2)}"]}
    ids = {"steps": 16, "judge_share": 0.25, "checkpoint_seconds": 0}
    adapting(data, tmp_path / "whole", **ids)["train#trainer"].run()
    for step in (3, 7, 11, 15):
        interrupt(adapting(data, tmp_path / "broken", **ids)["train#trainer"], step)
    adapting(data, tmp_path / "broken", **ids)["train#trainer"].run()
    assert same_weights(weights(tmp_path / "whole"), weights(tmp_path / "broken"))
    assert Plan.of_bundle(tmp_path / "whole") == Plan.of_bundle(tmp_path / "broken")


@pytest.mark.parametrize("configs", [["train", "adapt"], ["train", "fine_tune"]])
@pytest.mark.parametrize("helps", [True, False])
def test_corrections_are_kept_only_if_they_help_on_a_case_that_was_held_out(
    boxes, tmp_path, short_phases, configs, helps
):
    corrected = f"b={blob_folder(tmp_path / 'corrected', seed=2)}"
    data = boxes | ({"dataset_dir": corrected} | ({} if "adapt" in configs else {"target_dir": None}))
    trainer = Workflow("scanbridge_segmenter", configs, {"steps": 8}, bundle_root=tmp_path / "b", **data)[
        "train#trainer"
    ]
    start, drawn, sampler = copy.deepcopy(trainer.network.dam(1).state_dict()), {}, trainer.test.sampler
    cut = sampler._cut_slab
    sampler._cut_slab = lambda index, *rest: (drawn.setdefault(index, trainer.state.iteration), cut(index, *rest))
    if helps:
        trainer.before.dam(1).head[0].bias.data[:4] = 1e4  # it finds nothing
    else:
        trainer.network.dam(1).head[0].bias.data[:4] = 1e4
    trainer.run()
    assert max(drawn[0], drawn[2]) <= trainer.test.step < drawn[1]
    assert trainer.test.outcome.helps == helps
    assert same_weights(route(tmp_path / "b", 1), start) != helps
