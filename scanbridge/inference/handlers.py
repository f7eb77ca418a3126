"""What happens to each scan's result."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from ignite.engine import Engine, Events

from scanbridge.common.files import PathLike
from scanbridge.data.items import Item, images_of
from scanbridge.data.mask_folder import MaskFolder
from scanbridge.io.outputs import require_writable
from scanbridge.metrics.scores import Row
from scanbridge.metrics.tables import table_paths, write_tables
from scanbridge.planning.signature import LabelPlan, Signature

logger = logging.getLogger(__name__)


class PrepareMaskFolder:
    """Before any work, refuse to overwrite what is not an earlier result, or to mix masks whose values differ."""

    def __init__(self, items: Sequence[Item], output_dir: PathLike, plan: Signature, format: str | None = None) -> None:
        self.items, self.folder = items, MaskFolder(Path(output_dir), plan.structures, format)

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self)

    def __call__(self) -> None:
        self.folder.prepare({item["case"]: images_of(item) for item in self.items})


class AnnounceResults:
    """Say for each scan which domain it was taken for, and where its result went."""

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    def __call__(self, engine: Engine) -> None:
        item = engine.state.output
        if isinstance(item, dict):
            how = (
                f"{'recognised' if item['recognised'] else 'taken'} as {item['domain']}"
                if item["domain"]
                else "segmented"
            )
            saved = f" -> {item['saved_to']}" if "saved_to" in item else ""
            confidence = f", confidence {item['confidence']:.2f}" if "confidence" in item else ""
            logger.info("%s: %s%s%s", item["case"], how, confidence, saved)
            # What its file warns of has been said already.
            if flags := [flag for flag in item.get("flags", ()) if flag != item["image"].meta.get("warning")]:
                logger.warning("warning: %s: %s. Distrust its mask.", item["case"], "; ".join(flags))


class ScoreTables:
    """Collect each scan's `scores`, and write the tables at the end, unless a failed scan is missing from them."""

    def __init__(self, output_dir: PathLike, labels: Sequence[LabelPlan]) -> None:
        self.output_dir = Path(output_dir)
        self.one_piece = {label.name for label in labels if label.usual.one_piece}
        self.rows: list[Row] = []
        self.complete = True

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._collect)
        engine.add_event_handler(Events.COMPLETED, self._write)

    def _start(self) -> None:
        self.rows, self.complete = [], True
        require_writable(self.output_dir, table_paths(self.output_dir))

    def _collect(self, engine: Engine) -> None:
        if isinstance(engine.state.output, dict):
            self.rows += engine.state.output["scores"]
        else:
            self.complete = False

    def _write(self) -> None:
        if self.rows and self.complete:
            write_tables(self.output_dir, self.rows, self.one_piece)
