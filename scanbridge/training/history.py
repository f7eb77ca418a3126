"""Curves for TensorBoard and the report, and the progress bar."""

from __future__ import annotations

import sys
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from ignite.engine import Engine, Events
from tqdm import tqdm

from scanbridge.common.extras import has_extra
from scanbridge.common.files import PathLike, write_json
from scanbridge.common.ranks import is_writer

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

FORMAT_VERSION = 1
POINTS = 100  # on a curve


class History:
    """Averages a trainer's losses into curves, and writes them at the end as `history.json`.

    Where TensorBoard is installed, it also gets each point at once.

    Args:
        validator: an evaluator whose metrics become curves too.
    """

    def __init__(self, folder: PathLike, validator: Engine | None = None) -> None:
        self.folder, self.validator = Path(folder), validator
        self.curves: dict[str, list[tuple[int, float]]] = {}
        self.pending: dict[str, list[float]] = {}
        self.writes_events = has_extra("tensorboard")
        self.events: SummaryWriter | None = None

    def attach(self, trainer: Engine) -> None:
        if not is_writer():
            return
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._note_losses)
        trainer.add_event_handler(Events.COMPLETED, self._finish)
        if self.validator is not None:
            self.validator.add_event_handler(Events.COMPLETED, self._note_metrics, trainer)

    def _note_losses(self, trainer: Any) -> None:
        step, steps = trainer.state.iteration, trainer.state.max_epochs
        if self.writes_events and self.events is None:
            from torch.utils.tensorboard import SummaryWriter

            # Points that a killed run logged after its last checkpoint are about to be logged again.
            self.events = SummaryWriter(str(self.folder), purge_step=step, flush_secs=10)
        for name, value in trainer.state.output.items():
            self.pending.setdefault(name, []).append(value)
        if step % max(1, steps // POINTS) == 0 or step == steps:
            for name, values in self.pending.items():
                self._add(name, step, fmean(values))
            self.pending = {}

    def _note_metrics(self, validator: Engine, trainer: Engine) -> None:
        for name, value in validator.state.metrics.items():
            self._add(name, trainer.state.iteration, float(value))

    def _add(self, name: str, step: int, value: float) -> None:
        self.curves.setdefault(name, []).append((step, value))
        if self.events is not None:
            self.events.add_scalar(name, value, step)

    def _finish(self) -> None:
        if self.events is not None:
            self.events.close()
        write_json(self.folder / "history.json", {"format_version": FORMAT_VERSION, "curves": self.curves})

    def state_dict(self) -> dict[str, Any]:
        return {"curves": self.curves, "pending": self.pending}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.curves, self.pending = state["curves"], state["pending"]


class Progress:
    """A bar with the time left. It opens at the first step, so that a resumed run's estimate is right."""

    def __init__(self, title: str, unit: str = "step") -> None:
        self.title, self.unit = title, unit
        self.bar: tqdm | None = None

    def attach(self, engine: Engine) -> None:
        if is_writer():
            engine.add_event_handler(Events.ITERATION_COMPLETED, self._advance)

    def _advance(self, engine: Any) -> None:
        step, steps = engine.state.iteration, engine.state.max_epochs * engine.state.epoch_length
        if self.bar is None:
            pace: dict[str, Any] = {} if sys.stderr.isatty() else {"mininterval": 30, "maxinterval": 30}  # for logs
            self.bar = tqdm(desc=self.title, total=steps, initial=step - 1, unit=self.unit, smoothing=0.02, **pace)
        output = engine.state.output or {}
        self.bar.set_postfix({name: value for name, value in output.items() if isinstance(value, float)}, refresh=False)
        self.bar.update()
        if step == steps:
            self.bar.close()
