"""The default method's second stage: widening, self-training, and a judge. docs/bridge.md describes it."""

from __future__ import annotations

import copy
import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.networks import eval_mode
from torch import nn

from scanbridge.common.ranks import from_writer
from scanbridge.inference.predictors import RoutePredictor
from scanbridge.inference.views import Network, along
from scanbridge.metrics.agreement import domain_agreement, domain_score
from scanbridge.networks.routes import trained_part, weights_along
from scanbridge.planning.plan import Plan
from scanbridge.sampling.slabs import SlabSampler
from scanbridge.training.averaging import update_average
from scanbridge.training.correcting import CorrectionTest
from scanbridge.training.judge import JudgeRoute
from scanbridge.training.losses import as_labelled
from scanbridge.training.phases import Phases
from scanbridge.training.supervised import SupervisedStepTrainer
from scanbridge.training.teacher import Teacher
from scanbridge.training.trainer import Losses, Notes

LABELLED_SHARE = 0.5  # for each patch that a round trains on, the teacher labels so many
COMPARED_SHARE = 0.3  # of those, on which two models are compared
MOST_LABELLED = 4000  # patches' worth, which bounds the memory
MEMORY = 1 / 12  # of self-training's steps, over which the student's weights are averaged
MILD_SHIFT = 0.75  # the agreement on the target of the models before and after widening, from which both teach

logger = logging.getLogger(__name__)


class SelfTrainer(SupervisedStepTrainer):
    """Trains one target's route. Every step learns from whatever true labels there are, so none is lost to the source.

    Args:
        sampler, widened: the source's slabs, if its scans are at hand, with mild and with strong augmentation.
        corrections: labelled slabs of the target itself.
        start: the route that served the target so far, from which its own begins.
    """

    def __init__(
        self,
        widened: SlabSampler,
        target: SlabSampler,
        corrections: SlabSampler,
        teacher: Teacher,
        judge: JudgeRoute | None,
        phases: Phases,
        start: int,
        **args: Any,
    ) -> None:
        super().__init__(**args)
        self.widened, self.target, self.corrections = widened, target, corrections
        self.teacher, self.judge, self.phases = teacher, judge, phases
        self._part(self.network).load_state_dict(weights_along(self.network, start))
        # The model before adaptation, the student's moving average, and that average as the round began.
        self.before, self.average, self.labeller = (_frozen(self.network) for _ in range(3))
        self.progress, self.patches = Progress(), self._patches_in(phases)
        self.test = CorrectionTest(corrections, teacher.inferer, self.route, phases.widening, phases.self_training)

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        phases = self.phases
        self.test.withhold(number)
        if number <= phases.widening:
            return self._learn({"source": self.widened, "corrections": self.corrections}, random)
        samplers = {"source": self.sampler, "corrections": self.corrections, "target": self._pseudo_labelled()}
        if number > phases.student_steps:
            return self._learn(samplers, random, self.judge)
        losses = self._learn(samplers, random)
        keep = 1 - 1 / max(1, MEMORY * phases.self_training)
        update_average(self._part(self.average), self._part(self.network), keep, number - phases.widening)
        return losses

    def _learn(
        self, samplers: dict[str, SlabSampler], random: np.random.RandomState, judge: JudgeRoute | None = None
    ) -> Losses:
        batches = {name: each.batch(random, self.state.device) for name, each in samplers.items() if len(each.dataset)}
        slabs = [batch["image"] for batch in batches.values()]
        logits = self.logits(torch.cat(slabs), judge.route if judge else None).split([len(each) for each in slabs])
        losses = {
            f"{name}_loss": self.loss_function(as_labelled(own, batch), batch["label"])
            for (name, batch), own in zip(batches.items(), logits, strict=True)
        }
        loss = torch.stack(list(losses.values())).mean()
        if judge is None:
            self.learn(loss)
            return losses
        self.descend(judge.optimizer, loss)
        judge.lr_scheduler.step()
        return {"judge_loss": loss}

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, float]:
        """Labelling and comparing are no part of a step, whose time a budget multiplies."""
        self._prepare(number := self.state.iteration)
        output = super()._iteration(engine, batchdata)
        if self.test.is_due(number):
            self.test.compare(self.before, self.average)
        if number == self.state.max_epochs:
            self._keep_the_better()
        return output

    def _prepare(self, number: int) -> None:
        if number in self.phases.round_starts:
            self._begin_round(self.phases.round_starts.index(number))
        if self.judge and number == self.phases.student_steps + 1:
            self._begin_round(self.phases.rounds)
            torch.manual_seed(self.seed)  # the same on every rank
            self.judge.start_afresh()
            self.progress.is_judged = True
        if number > self.phases.widening:
            self._pseudo_labelled()

    def _pseudo_labelled(self) -> SlabSampler:
        """The target's sampler, with the labels of this round, which are made anew after resuming."""
        if not self.target.labelled:
            both_teach = self.progress.round == 0 and self.progress.is_mild_shift
            predictor = self._predictor(self.labeller, self.before if both_teach else None)
            self.target.labelled = self.teacher.label(predictor, self.progress.round, self.patches)
        return self.target

    def _begin_round(self, number: int) -> None:
        self._part(self.labeller).load_state_dict(self._part(self.average if number else self.network).state_dict())
        self.progress.round, self.target.labelled = number, {}
        if number == 0 and self.phases.widening:
            agreement = self._compared(self._predictor(self.labeller, self.before))[0]
            self.progress.is_mild_shift = agreement >= MILD_SHIFT
            teachers = "both teach" if self.progress.is_mild_shift else "only the latter teaches"
            start = "On the target, the models without and with strong augmentation agree with a Dice of"
            logger.info("%s %.0f, so %s.", start, 100 * agreement, teachers)

    def _keep_the_better(self) -> None:
        """Of the adapted model and the one before. Corrected cases decide that, and otherwise the judge."""
        progress, models = self.progress, (self.before, self.average)
        judge = along(self.network, self.judge.route) if self.judge and progress.is_judged else None
        with eval_mode(self.network):
            before, after = (self._compared(self._predictor(model, judge or model)) for model in models)
        is_kept = self.test.outcome.helps if len(self.corrections.dataset) else after[1] >= before[1]
        progress.agreements = (before[0], (after if is_kept else before)[0]) if judge else None
        self._part(self.network).load_state_dict(self._part(self.average if is_kept else self.before).state_dict())
        if not is_kept:
            logger.info("Adapting did not help, so the target keeps the weights from before.")

    def _compared(self, predictor: RoutePredictor) -> tuple[float, float]:
        """The agreement with its second opinion, and the label-free score. Rounding must not split the ranks."""
        overlaps, plan = self.teacher.overlaps(predictor, COMPARED_SHARE * self.patches), self.teacher.plan
        return from_writer((domain_agreement(overlaps, plan), domain_score(overlaps, plan)))

    def _predictor(self, network: nn.Module, second: Network | None) -> RoutePredictor:
        return RoutePredictor(self.teacher.inferer, network, self.route, second)

    def _part(self, network: nn.Module) -> nn.Module:
        return trained_part(network, self.route)

    def _patches_in(self, phases: Phases) -> float:
        batches = sum(len(each.dataset) > 0 for each in (self.sampler, self.corrections, self.target))
        trained = batches * self.target.batch_size * phases.self_training / phases.rounds
        return min(MOST_LABELLED, LABELLED_SHARE * trained)

    def other_seconds(self, steps: int) -> float:
        phases = replace(self.phases, steps=steps)
        patches = self._patches_in(phases)
        labelling, comparing = (self.teacher.seconds_for(each) for each in (patches, COMPARED_SHARE * patches))
        return (phases.rounds + 1) * labelling + 3 * comparing

    def rehearse(self) -> None:
        self.patches = 1
        for number in {1, self.phases.round_starts[0]}:
            self._prepare(number)
            self.step(number, np.random.RandomState(0))

    def noted_in(self, plan: Plan) -> Plan:
        """With what the judge thinks of the model before and after."""
        return plan.with_judgement(self.route, self.progress.agreements)

    def stateful(self) -> dict[str, Any]:
        copies = {"before": self.before, "average": self.average, "teacher": self.labeller}
        parts = {name: self._part(network) for name, network in copies.items()}
        notes = {"progress": self.progress, "test": self.test.outcome}
        return super().stateful() | parts | notes | (self.judge.stateful() if self.judge else {})


class Progress(Notes):
    """What the stage has decided so far."""

    def __init__(self) -> None:
        self.round = 0
        self.is_mild_shift = self.is_judged = False
        self.agreements: tuple[float, float] | None = None


def _frozen(network: nn.Module) -> nn.Module:
    return copy.deepcopy(network).eval().requires_grad_(False)
