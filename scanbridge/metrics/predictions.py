"""Scoring masks that are already on disk, from any tool."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from scanbridge.data.dataset import Domain, Structure, structure_key
from scanbridge.data.label_table import read_label_table
from scanbridge.data.layouts import DataArgument, case_name, find_domains
from scanbridge.data.scoring import labelled_cases, scoring_items
from scanbridge.data.structures import choose_structures, label_fields, table_of, to_channels, values_in
from scanbridge.errors import UserError
from scanbridge.io.formats import scans_in
from scanbridge.io.outputs import require_writable
from scanbridge.io.reading import read_mask
from scanbridge.metrics.scores import Row, score_case
from scanbridge.metrics.tables import table_paths, write_tables


def score_predictions(
    folder: Path, data: DataArgument, split: str, labels: Sequence[str] | None, output_dir: Path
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
    for domain in find_domains(data):
        written_as = Domain("predictions", folder, "masks", (), table) if table else domain
        structures = choose_structures(written_as, labels)
        names = {structure_key(s.name): 0 for s in table_of(written_as)}
        names |= {structure_key(s.name): channel for channel, s in enumerate(structures, start=1)}
        fields: dict[str, Any] = label_fields(written_as, structures) | {"names": names}
        cases = labelled_cases(domain, split, None)
        if missing := next((case.name for case in cases if case.name not in masks), None):
            raise UserError(f"{folder}: has no mask for the case {missing!r}. Add it, or take the case out of DATA.")
        expected = _in_every_mask([masks[case.name] for case in cases], structures, fields)
        for item in scoring_items(domain, cases, structures, expected, None, None):
            path = masks[item["case"]]
            mask = read_mask(path, Path(item["image"]))
            voxels = to_channels(mask.voxels, path=path, **fields)
            rows += score_case(replace(mask, voxels=voxels), item, [structure.name for structure in structures])
    write_tables(output_dir, rows, one_piece=())


def _in_every_mask(masks: Sequence[Path], structures: Sequence[Structure], fields: dict[str, Any]) -> list[str]:
    """Without a model's plan, that is the only sign that a structure is an organ, which every scan has."""
    found = [to_channels(np.array(values_in(mask)), path=mask, **fields) for mask in masks]
    return [s.name for channel, s in enumerate(structures, start=1) if all(channel in each for each in found)]
