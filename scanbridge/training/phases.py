"""How the adaptation stage shares its steps among its three phases, and the learning rate in each."""

from __future__ import annotations

import math
from dataclasses import dataclass

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from scanbridge.common.errors import UserError

FEWEST_JUDGE_STEPS = 200  # with fewer, a fresh network has no opinion worth hearing
SHORTEST_ROUND = 150  # steps
WARM_UP = 0.05  # of a phase
WIDENING_RATE = 2.0  # times that of self-training


@dataclass(frozen=True)
class Phases:
    """`widening`, `self_training` and `judge` are the steps of each phase, in their order."""

    steps: int
    widening_share: float
    judge_share: float
    most_rounds: int

    def __post_init__(self) -> None:
        if min(self.widening_share, self.judge_share) < 0 or self.widening_share + self.judge_share >= 1:
            raise UserError("widening_share and judge_share must not be negative, and must add up to less than 1.")

    @property
    def widening(self) -> int:
        return int(self.widening_share * self.steps)

    @property
    def self_training(self) -> int:
        return self.steps - self.widening - self.judge

    @property
    def judge(self) -> int:
        steps = int(self.judge_share * self.steps)
        return steps if steps >= FEWEST_JUDGE_STEPS else 0

    @property
    def rounds(self) -> int:
        return max(1, min(self.most_rounds, self.self_training // SHORTEST_ROUND))

    @property
    def student_steps(self) -> int:
        return self.widening + self.self_training

    @property
    def round_starts(self) -> list[int]:
        """The number of each round's first step."""
        return [1 + self.widening + self.self_training * number // self.rounds for number in range(self.rounds)]

    def student_schedule(self, optimizer: Optimizer) -> LambdaLR:
        def factor(done: int) -> float:
            if done < self.widening:
                return WIDENING_RATE * _rise_and_fall(done / self.widening)
            return _rise_and_fall((done - self.widening) / max(1, self.self_training))

        return LambdaLR(optimizer, factor)

    def judge_schedule(self, optimizer: Optimizer) -> LambdaLR:
        return LambdaLR(optimizer, lambda done: _rise_and_fall(done / self.judge))


def _rise_and_fall(share: float) -> float:
    return min(0.1 + share / WARM_UP, (1 + math.cos(math.pi * share)) / 2)
