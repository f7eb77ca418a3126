"""Self-training of one target's route, guarded by a score that needs no target label."""

from __future__ import annotations

import copy
import logging
from typing import Any

import numpy as np
import torch

from scanbridge.common.ranks import from_writer
from scanbridge.networks.routes import routed, trained_part, weights_along
from scanbridge.sampling.slabs import SlabSampler
from scanbridge.training.losses import as_labelled
from scanbridge.training.supervised import SupervisedStepTrainer
from scanbridge.training.teacher import Teacher
from scanbridge.training.trainer import Losses, Notes

SHORTEST_ROUND = 200  # steps
# For each patch that a round trains on, the teacher labels this many. That is about a sixth of the time.
LABELLED_SHARE = 0.25
MOST_LABELLED = 4000  # patches' worth, which bounds the memory

logger = logging.getLogger(__name__)


class SelfTrainer(SupervisedStepTrainer):
    """Each step learns from the teacher's labels of the target, and from whatever true labels there are.

    The first teacher is the best of the network's routes by the label-free score, the source's own among them. After
    each round the student becomes the teacher, unless its score is under that first one's, or more than `tolerance`
    under the best so far. The last teacher is the result, so that never scores worse than what it began with.

    Args:
        sampler: the source's labelled slabs, if its scans are at hand.
        corrections: labelled slabs of the target itself. The first round then learns from labels alone, and is kept.
        corrected: whether the route has learned such labels before. No other route is then started from.
    """

    def __init__(
        self,
        target: SlabSampler,
        teacher: Teacher,
        rounds: int,
        tolerance: float,
        corrections: SlabSampler | None = None,
        corrected: bool = False,
        **args: Any,
    ) -> None:
        super().__init__(**args)
        self.target, self.teacher, self.tolerance, self.corrected = target, teacher, tolerance, corrected
        given = {"source": self.sampler, "corrections": corrections}
        self.labelled = {name: sampler for name, sampler in given.items() if sampler and len(sampler.dataset)}
        steps, self.kept = args["max_epochs"], KeptRounds()
        self.most_rounds = rounds
        rounds, self.patches = self._rounds_in(steps)
        self.round_ends = {steps * number // rounds for number in range(1, rounds + 1)}

    def _rounds_in(self, steps: int) -> tuple[int, float]:
        """How many rounds there are, and how many patches' worth of scans the teacher labels for each."""
        rounds = max(1, min(self.most_rounds, steps // SHORTEST_ROUND))
        trained = (1 + len(self.labelled)) * self.target.batch_size * steps / rounds
        return rounds, min(MOST_LABELLED, LABELLED_SHARE * trained)

    def other_seconds(self, steps: int) -> float:
        rounds, patches = self._rounds_in(steps)
        return (rounds + len(routed(self.network).dams) + 1) * self.teacher.seconds_for(patches)

    def rehearse(self) -> None:
        self.patches = 1
        super().rehearse()

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        if self.kept.start is None:
            self._choose_start()
        samplers = self.labelled | ({} if self._labels_come_first else {"target": self.target})
        if "target" in samplers and not self.target.labelled:  # after resuming
            self.target.labelled, _ = self.teacher.label(self.teacher.along(self.route), self.kept.round, self.patches)

        batches = {name: sampler.batch(random, self.state.device) for name, sampler in samplers.items()}
        slabs = [batch["image"] for batch in batches.values()]
        logits = self.logits(torch.cat(slabs)).split([len(each) for each in slabs])
        losses = {
            f"{name}_loss": self.loss_function(as_labelled(own, batch), batch["label"])
            for (name, batch), own in zip(batches.items(), logits, strict=True)
        }
        self.learn(torch.stack(list(losses.values())).mean())
        return losses

    @property
    def _labels_come_first(self) -> bool:
        return "corrections" in self.labelled and self.kept.round == 0

    def _choose_start(self) -> None:
        """Routes that are copies of each other are scored once. The source's wins a tie."""
        candidates: dict[int, dict[str, torch.Tensor]] = {}
        for route in [self.route] if self.corrected else range(len(routed(self.network).dams) + 1):
            weights = weights_along(self.network, route)
            if not any(all(weights[name].equal(other[name]) for name in weights) for other in candidates.values()):
                candidates[route] = weights
        lessons = {route: self.teacher.label(self.teacher.along(route), 0, self.patches) for route in candidates}
        scores = from_writer({route: score for route, (_, score) in lessons.items()})
        start = max(scores, key=scores.__getitem__)
        for network in (self.network, self.teacher.network):
            trained_part(network, self.route).load_state_dict(candidates[start])
        self.target.labelled = {} if self._labels_come_first else lessons[start][0]
        self.kept.start, self.kept.first_score, self.kept.best_score = start, scores[start], scores[start]

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, float]:
        output = super()._iteration(engine, batchdata)
        if self.state.iteration == 1:
            logger.info(
                "Starting from route %d, whose label-free score is %.2f.", self.kept.start, self.kept.first_score
            )
        if self.state.iteration in self.round_ends:
            output["label_free_score"] = self._end_round()
        return output

    def _end_round(self) -> float:
        student, teacher = (trained_part(network, self.route) for network in (self.network, self.teacher.network))
        earlier, kept = copy.deepcopy(teacher.state_dict()), self.kept
        teacher.load_state_dict(student.state_dict())
        labelled, score = self.teacher.label(self.teacher.along(self.route), kept.round + 1, self.patches)
        score = from_writer(score)  # so that rounding on unlike machines cannot split the ranks' decision
        if self._labels_come_first:
            kept.first_score = kept.best_score = score
        if score >= max(kept.first_score, kept.best_score - self.tolerance):
            self.target.labelled = labelled
            kept.round, kept.best_score = kept.round + 1, max(kept.best_score, score)
        else:
            logger.info("The score is %.3f after %.3f, so the earlier teacher stays.", score, kept.best_score)
            teacher.load_state_dict(earlier)
        if self.state.iteration == self.state.max_epochs:
            student.load_state_dict(teacher.state_dict())
        return score

    def stateful(self) -> dict[str, Any]:
        return super().stateful() | {"teacher": trained_part(self.teacher.network, self.route), "record": self.kept}


class KeptRounds(Notes):
    """The route that was started from, how many rounds have been kept since, and their scores."""

    def __init__(self) -> None:
        self.start: int | None = None
        self.round, self.first_score, self.best_score = 0, 0.0, 0.0
