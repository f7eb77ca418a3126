"""Self-training of one target's route, guarded by a score that needs no target label."""

from __future__ import annotations

import copy
import logging
from typing import Any

import numpy as np
import torch

from scanbridge.ranks import from_writer
from scanbridge.routes import trained_part
from scanbridge.sampling.slabs import SlabSampler
from scanbridge.training.losses import as_labelled
from scanbridge.training.supervised import SupervisedStepTrainer
from scanbridge.training.teacher import Teacher
from scanbridge.training.trainer import Losses

logger = logging.getLogger(__name__)


class SelfTrainer(SupervisedStepTrainer):
    """Each step learns from the source's labels and the teacher's. After each round the student becomes the teacher.

    A round whose score falls more than `tolerance` below the best so far has drifted, and is undone. The result is
    the last round that was not undone: the score is good for noticing drift, but too coarse to rank sound rounds.
    """

    def __init__(self, target: SlabSampler, teacher: Teacher, rounds: int, tolerance: float, **args: Any) -> None:
        self.target, self.teacher, self.rounds, self.tolerance = target, teacher, rounds, tolerance
        self.kept = KeptRounds()
        super().__init__(**args)

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        if not self.target.labelled:  # at the start, and after resuming
            self.target.labelled, score = self.teacher.label(self.kept.round)
            self.kept.best = max(self.kept.best, from_writer(score))
        source, target = (sampler.batch(random, self.state.device) for sampler in (self.sampler, self.target))
        logits = self.logits(torch.cat([source["image"], target["image"]])).split(len(source["image"]))
        losses = {
            "source_loss": self.loss_function(as_labelled(logits[0], source), source["label"]),
            "target_loss": self.loss_function(torch.cat(logits[1:]), target["label"]),
        }
        self.learn((losses["source_loss"] + losses["target_loss"]) / 2)
        return losses

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, float]:
        output, steps = super()._iteration(engine, batchdata), self.state.max_epochs
        if self.state.iteration in {steps * number // self.rounds for number in range(1, self.rounds + 1)}:
            output["label_free_score"] = self._end_round()
        return output

    def _end_round(self) -> float:
        student, teacher = (trained_part(network, self.route) for network in (self.network, self.teacher.network))
        earlier = copy.deepcopy(teacher.state_dict())
        teacher.load_state_dict(student.state_dict())
        labelled, score = self.teacher.label(self.kept.round + 1)
        score = from_writer(score)  # so that rounding on unlike machines cannot split the ranks' decision
        if score >= self.kept.best - self.tolerance:
            self.target.labelled = labelled
            self.kept.round, self.kept.best = self.kept.round + 1, max(self.kept.best, score)
        else:
            logger.info("The score fell from %.3f to %.3f, so this round is undone.", self.kept.best, score)
            teacher.load_state_dict(earlier)
            student.load_state_dict(earlier)
        return score

    def stateful(self) -> dict[str, Any]:
        return super().stateful() | {"teacher": trained_part(self.teacher.network, self.route), "record": self.kept}


class KeptRounds:
    """The rounds that were kept, and their best score."""

    def __init__(self) -> None:
        self.round, self.best = 0, 0.0

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
