"""Showing the critics a batch more than once, since making its features costs more than judging them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

Views = dict[str, Tensor]  # by critic

BATCHES_KEPT = 32


class ViewBank:
    """The latest batches' views along one route. A new batch joins every `reuse` steps, and the oldest leaves.

    A batch follows from its number, so the bank is not state: a resumed run computes the same views again.

    Args:
        compute: the views of the batch with a given number.
    """

    def __init__(self, compute: Callable[[int], Views], reuse: int) -> None:
        self.compute, self.reuse = compute, reuse
        self.views: dict[int, Views] = {}

    @torch.no_grad()
    def draw(self, step: int, random: np.random.RandomState, changed_at: int = 0) -> Views:
        """One of the kept batches.

        Args:
            changed_at: the last step that changed the route's weights. Views from before it are stale.
        """
        if self.reuse == 1:
            return self.compute(step)
        # A batch is numbered by the step at which it joins.
        numbers = range(changed_at + 1, step + 1, self.reuse)[-BATCHES_KEPT:]
        self.views = {number: views for number, views in self.views.items() if number in numbers}
        number = numbers[random.randint(len(numbers))]
        if number not in self.views:
            self.views[number] = self.compute(number)
        return self.views[number]
