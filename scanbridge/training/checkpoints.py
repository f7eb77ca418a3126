"""Atomic checkpoints, and resuming from them.

MONAI's `CheckpointSaver` writes in place, and Ignite's `Checkpoint` removes the old file before it saves the new one.
Either way a kill could leave nothing.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events

from scanbridge import __version__
from scanbridge.common.errors import UserError
from scanbridge.common.files import PathLike, check_format, digest, locked
from scanbridge.common.ranks import from_writer, is_writer, rank_count
from scanbridge.common.settings import Settings, first_change
from scanbridge.networks import is_finite, read_tensors, write_tensors
from scanbridge.planning.plan import Plan
from scanbridge.sampling.cache import VolumeCache
from scanbridge.training.history import History
from scanbridge.training.trainer import StepTrainer, diverged

# Version 1 held one hash in place of its plan, settings and inputs. Up to version 2, the default method gave the
# targets their routes in its first stage, and had no judge.
FORMAT_VERSION = 3

logger = logging.getLogger(__name__)


class Checkpoints:
    """Resumes from `folder/checkpoint.pt` if it exists, and saves there every `seconds` and at the end.

    List it after the handlers that change the trainer's state, and before those that start from it.

    Args:
        plan, datasets, settings: what the training depends on. A checkpoint made with others is refused.
        fingerprints: by name, the hashes of any weights that it starts from or learns through.
        same_settings: the user's word that nothing has changed, for a checkpoint too old to say what it was made with.
    """

    def __init__(
        self,
        folder: PathLike,
        history: History,
        plan: Plan,
        datasets: Sequence[VolumeCache],
        settings: Settings,
        fingerprints: Mapping[str, str | None],
        same_settings: bool = False,
        seconds: float = 30.0,
    ) -> None:
        self.path = Path(folder) / "checkpoint.pt"
        self.history, self.plan, self.datasets, self.seconds = history, plan, datasets, seconds
        self.settings, self.fingerprints, self.same_settings = settings, fingerprints, same_settings
        self.saved_at = time.monotonic()

    def attach(self, trainer: StepTrainer) -> None:
        trainer.add_event_handler(Events.STARTED, self._resume)
        if is_writer():
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._save_when_due)

    def _inputs(self) -> dict[str, Any]:
        """What the training depends on besides its plan and settings."""
        data = [dataset.content(index) for dataset in self.datasets for index in range(len(dataset))]
        return {"data": digest(data), "numbers of processes": rank_count(), **self.fingerprints}

    def _require_same(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint["format_version"] == 1:
            if not self.same_settings:
                raise UserError(
                    f"{self.path}: is from before scanbridge 0.3.0, and does not list its settings. "
                    "If the data and settings are unchanged, add --same_settings True. Otherwise delete it."
                )
            return
        changes = [f"other {name}" for name, value in self._inputs().items() if checkpoint["inputs"].get(name) != value]
        plans = Plan.parsed(checkpoint["plan"], self.path), self.plan
        stored, own = ((plan.unadapted() if checkpoint["format_version"] == 2 else plan).as_trained() for plan in plans)
        changes += ["another plan"] * (stored != own)
        change = first_change(checkpoint["settings"], self.settings, checkpoint["scanbridge"] == __version__)
        if change or changes:
            raise UserError(
                f"{self.path}: was made with {change or changes[0]}. Undo the change to resume, or delete the "
                "checkpoint to start this stage again."
            )

    def _resume(self, trainer: StepTrainer) -> None:
        if is_writer():
            trainer.while_running.enter_context(locked(self.path.parent))
        found = is_writer() and self.path.is_file()
        checkpoint = from_writer(read_tensors(self.path, "Delete it to start this stage again.") if found else None)
        if checkpoint is None:
            return
        check_format(self.path, checkpoint, FORMAT_VERSION)
        self._require_same(checkpoint)
        for name, part in trainer.stateful().items():
            # An earlier release's trainer may have had fewer parts, and its network fewer routes.
            if name in checkpoint["state"]:
                present = part.state_dict() if isinstance(part, torch.nn.Module) else {}
                part.load_state_dict(present | checkpoint["state"][name])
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
            "scanbridge": __version__,
            "plan": self.plan.model_dump(mode="json"),
            "settings": self.settings,
            "inputs": self._inputs(),
            "step": step,
            "state": {name: part.state_dict() for name, part in trainer.stateful().items()},
            "history": self.history.state_dict(),
        }
        write_tensors(checkpoint, self.path)
        self.saved_at = time.monotonic()
