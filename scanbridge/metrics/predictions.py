"""Scoring masks that are already on disk, from any tool."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import structure_key
from scanbridge.data.labels.maps import LabelMap, drawn_in
from scanbridge.data.labels.renaming import Renames
from scanbridge.data.labels.structures import choose_among, choose_structures, table_of
from scanbridge.data.labels.table import read_label_table
from scanbridge.data.layouts import DataArgument, case_name
from scanbridge.data.scoring import domains_to_score, labelled_cases, scoring_items
from scanbridge.io.formats import scans_in
from scanbridge.io.outputs import require_writable
from scanbridge.io.reading import read_mask
from scanbridge.metrics.scores import Row, score_case
from scanbridge.metrics.tables import table_paths, write_tables


def score_predictions(
    folder: Path, data: DataArgument, split: str, labels: Sequence[str] | None, output_dir: Path, rename: Renames = None
) -> None:
    """Score `folder/<case>.<format>` against a split of DATA, and write the tables.

    The masks' values are read by the `dataset.json` beside them, which `segment` writes, and otherwise as DATA's own.
    """
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder. Check --predictions.")
    masks = {case_name(path): path for path in scans_in(folder)}
    table = read_label_table(folder)
    require_writable(output_dir, table_paths(output_dir))
    rows: list[Row] = []
    for domain in domains_to_score(data, rename):
        written = table or table_of(domain)
        structures = choose_among(table, labels, folder) if table else choose_structures(domain, labels)
        cases = labelled_cases(domain, split, None)
        if missing := next((case.name for case in cases if case.name not in masks), None):
            raise UserError(f"{folder}: has no mask for the case {missing!r}. Add it, or take the case out of DATA.")
        # Without a model's plan, being in every mask is the only sign of an organ, which no scan lacks.
        everywhere = set.intersection(*(drawn_in(masks[case.name], written) for case in cases))
        expected = [structure.name for structure in structures if structure_key(structure.name) in everywhere]
        for item in scoring_items(domain, cases, structures, expected, None, None):
            path = masks[item["case"]]
            mask = read_mask(path, item["image"], len(item.get("channel_names", ())) or 1)
            rows += score_case(LabelMap.of(mask, path, written).as_classes(structures), item)
    write_tables(output_dir, rows, one_piece=())
