"""What every translating network and its trainer have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scanbridge.planning.plan import DomainPlan, Plan
from scanbridge.portable.slabs import stacked
from scanbridge.sampling.slabs import SlabSampler
from scanbridge.training.trainer import StepTrainer

STRIDE = 16


def pixel_distance(first: Tensor, second: Tensor) -> Tensor:
    """L1 as the GANs' papers weigh it, whose images run from -1 to 1."""
    return 2 * F.l1_loss(first.float(), second.float())


class Translator(nn.Module):
    """`forward(image, route)` gives an image from 0 to 1 the look of that route's domain."""

    def translate(
        self, image: Tensor, starts: Mapping[int, Tensor], generators: Mapping[int, torch.Generator]
    ) -> list[Tensor]:
        """An image of any size along each route in `starts`.

        Args:
            starts: by route, the image after the plan's histogram step.
            generators: by route, for a network that draws noise.
        """
        rows, columns = image.shape[2:]
        padded = F.pad(image, (0, -columns % STRIDE, 0, -rows % STRIDE), mode="replicate")
        return [self(padded, route)[..., :rows, :columns] for route in starts]


class TranslatorTrainer(StepTrainer):
    """Takes the directions of translation in turn.

    Args:
        sources, targets: draw from the domains to translate from, and from all that have a route.
    """

    def __init__(self, plan: Plan, sources: SlabSampler, targets: SlabSampler, **trainer_args: Any) -> None:
        self.sources, self.targets = sources, targets
        self.directions = [(s, t) for s in plan.sources for t in plan.domains if t.route and t != s]
        super().__init__(**trainer_args)

    def direction(self, number: int) -> tuple[DomainPlan, DomainPlan]:
        return self.directions[(number - 1) % len(self.directions)]

    def batch(self, domain: DomainPlan, random: np.random.RandomState) -> dict[str, Tensor]:
        return self.draw(self.targets if domain.route else self.sources, domain, random)

    def draw(self, sampler: SlabSampler, domain: DomainPlan, random: np.random.RandomState) -> dict[str, Tensor]:
        """A translator takes one slice of one channel, so `image` is (batch, 1, row, column)."""
        batch = sampler.batch(random, self.state.device, domain.name)
        return batch | {"image": stacked(batch["image"])}
