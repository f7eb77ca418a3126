"""What happens to each scan's result."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from ignite.engine import Engine, Events

from scanbridge.data.label_table import TABLE, read_label_table, write_label_table
from scanbridge.data.study import Item
from scanbridge.errors import UserError
from scanbridge.files import PathLike
from scanbridge.io.formats import scans_in
from scanbridge.io.outputs import recorded, require_writable
from scanbridge.io.writing import output_path
from scanbridge.metrics.scores import Row
from scanbridge.metrics.tables import table_paths, write_tables
from scanbridge.planning.plan import LabelPlan, Plan

logger = logging.getLogger(__name__)


class PrepareMaskFolder:
    """Before any work, refuse to overwrite what is not an earlier result, and note what the masks' values mean."""

    def __init__(self, items: Sequence[Item], output_dir: PathLike, plan: Plan) -> None:
        self.items, self.output_dir, self.structures = items, Path(output_dir), plan.structures

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self)

    def __call__(self) -> None:
        folder = self.output_dir
        masks = [output_path(folder, item["case"], item["image"]) for item in self.items]
        require_writable(folder, [*masks, folder / TABLE], [item["image"] for item in self.items])
        table = read_label_table(folder)
        if table and set(table) != set(self.structures) and set(scans_in(folder)) - set(masks):
            raise UserError(f"{folder}: holds another model's masks, whose values differ. Choose another --out.")
        with recorded(folder, folder / TABLE) as scratch:
            write_label_table(scratch.parent, self.structures)


class AnnounceResults:
    """Say for each scan which domain it was taken for, and where its result went."""

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    def __call__(self, engine: Engine) -> None:
        item = engine.state.output
        if isinstance(item, dict):
            how = "recognised as" if item["recognised"] else "taken as"
            saved = f" -> {item['saved_to']}" if "saved_to" in item else ""
            confidence = f", confidence {item['confidence']:.2f}" if "confidence" in item else ""
            logger.info("%s: %s %s%s%s", item["case"], how, item["domain"], confidence, saved)
            if item.get("unfamiliar"):
                logger.warning(
                    "warning: %s is unlike the scans that this model knows. Distrust its mask.", item["case"]
                )


class ScoreTables:
    """Collect each scan's `scores`, and write the tables at the end, unless a failed scan is missing from them."""

    def __init__(self, output_dir: PathLike, labels: Sequence[LabelPlan]) -> None:
        self.output_dir = Path(output_dir)
        self.one_piece = {label.name for label in labels if label.one_piece}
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
