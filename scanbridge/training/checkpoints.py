"""Atomic checkpoints, and resuming from them.

MONAI's `CheckpointSaver` writes in place, and Ignite's `Checkpoint` removes the old file before it saves the new one.
Either way a kill could leave nothing.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events

from scanbridge.data.cache import VolumeCache
from scanbridge.errors import UserError
from scanbridge.files import PathLike, check_format, digest, locked
from scanbridge.networks import is_finite, read_tensors, write_tensors
from scanbridge.planning.plan import Plan
from scanbridge.settings import described
from scanbridge.training.history import History
from scanbridge.training.ranks import from_writer, is_writer, rank_count
from scanbridge.training.trainer import StepTrainer, diverged

FORMAT_VERSION = 1

logger = logging.getLogger(__name__)


class Checkpoints:
    """Resumes from `folder/checkpoint.pt` if it exists, and saves there every `seconds` and at the end.

    List it after the handlers that change the trainer's state, and before those that start from it.

    Args:
        plan, datasets, settings: what the training depends on. A checkpoint made with others is refused.
    """

    def __init__(
        self,
        folder: PathLike,
        history: History,
        plan: Plan,
        datasets: Sequence[VolumeCache],
        settings: Any = None,
        seconds: float = 30.0,
    ) -> None:
        self.path = Path(folder) / "checkpoint.pt"
        self.history, self.plan, self.datasets, self.seconds = history, plan, datasets, seconds
        self.settings = described(settings)
        self.saved_at = time.monotonic()

    def attach(self, trainer: StepTrainer) -> None:
        trainer.add_event_handler(Events.STARTED, self._resume)
        if is_writer():
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._save_when_due)

    def _identity(self, trainer: StepTrainer) -> str:
        data = [dataset.key(index) for dataset in self.datasets for index in range(len(dataset))]
        run = [type(trainer).__name__, trainer.seed, trainer.state.max_epochs, rank_count()]
        results = {"domains": {"__all__": {"sureness"}}}
        plan = self.plan.model_dump(mode="json", exclude_defaults=True, exclude=results)
        return digest([run, plan, data, self.settings])

    def _resume(self, trainer: StepTrainer) -> None:
        if is_writer():
            trainer.while_running.enter_context(locked(self.path.parent))
        found = is_writer() and self.path.is_file()
        checkpoint = from_writer(read_tensors(self.path, "Delete it to start this stage again.") if found else None)
        if checkpoint is None:
            return
        check_format(self.path, checkpoint, FORMAT_VERSION)
        if checkpoint["identity"] != self._identity(trainer):
            raise UserError(f"{self.path}: was made with other data or settings. Delete it, or change output_dir.")
        for name, part in trainer.stateful().items():
            part.load_state_dict(checkpoint["state"][name])
        self.history.load_state_dict(checkpoint["history"])
        trainer.state.iteration = trainer.state.epoch = checkpoint["step"]
        logger.info("Resuming after step %d of %d.", checkpoint["step"], trainer.state.max_epochs)

    def _save_when_due(self, trainer: StepTrainer) -> None:
        step = trainer.state.iteration
        if step < trainer.state.max_epochs and time.monotonic() - self.saved_at < self.seconds:
            return
        if not all(is_finite(part) for part in trainer.stateful().values() if isinstance(part, torch.nn.Module)):
            raise diverged(step, "a weight is not a number")
        checkpoint = {
            "format_version": FORMAT_VERSION,
            "identity": self._identity(trainer),
            "step": step,
            "state": {name: part.state_dict() for name, part in trainer.stateful().items()},
            "history": self.history.state_dict(),
        }
        write_tensors(checkpoint, self.path)
        self.saved_at = time.monotonic()
