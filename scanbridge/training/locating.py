"""Following the anatomy in unlabelled scans while a network adapts to them."""

from __future__ import annotations

import numpy as np
import torch
from ignite.engine import Events
from monai.networks import eval_mode

from scanbridge.inference.inferer import SlabInferer
from scanbridge.planning.field import is_wider_than_field
from scanbridge.sampling.slabs import SlabSampler
from scanbridge.training.trainer import StepTrainer


class LocateField:
    """Moves the common field in each wide target scan to where `network` now finds the structures.

    The field starts in the middle of each scan, since an unadapted network knows no better. It is then located again
    `times` times, evenly over the training. The centres are the sampler's state, so checkpoints hold them.
    """

    def __init__(
        self, sampler: SlabSampler, inferer: SlabInferer, network: torch.nn.Module, route: int, times: int
    ) -> None:
        self.sampler, self.inferer, self.network, self.route, self.times = sampler, inferer, network, route, times

    def attach(self, trainer: StepTrainer) -> None:
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self)

    def __call__(self, trainer: StepTrainer) -> None:
        steps = trainer.state.max_epochs
        if trainer.state.iteration not in {steps * turn // (self.times + 1) for turn in range(1, self.times + 1)}:
            return
        with eval_mode(self.network):
            for index in range(len(self.sampler.dataset)):
                image = self.sampler.dataset.volume(index).image
                if is_wider_than_field(image.shape[1:], self.sampler.geometry):
                    volume = torch.from_numpy(np.array(image)).to(trainer.state.device)
                    self.sampler.centres[index] = self.inferer.locate(volume, self.network, self.route)
