"""Scoring masks that are already on disk, from any tool."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Case
from scanbridge.data.labels.maps import LabelMap
from scanbridge.data.labels.renaming import Renames
from scanbridge.data.labels.structures import choose_among, choose_structures, table_of
from scanbridge.data.labels.table import read_label_table
from scanbridge.data.layouts import DataArgument, case_name
from scanbridge.data.scoring import domains_to_score, labelled_cases, scoring_items
from scanbridge.io.formats import is_picture, scans_in
from scanbridge.io.outputs import require_writable
from scanbridge.io.reading import read_mask
from scanbridge.io.scan import Scan
from scanbridge.metrics.scores import Row, score_case
from scanbridge.metrics.tables import by_case, table_paths, write_tables


def score_predictions(
    folder: Path, data: DataArgument, split: str, labels: Sequence[str] | None, output_dir: Path, rename: Renames = None
) -> None:
    """Score `folder/<case>.<format>` against a split of DATA, and write the tables.

    The masks' values are read by the `dataset.json` beside them, which `segment` writes, and otherwise as DATA's own.
    A case without a mask is scored as an empty one, since leaving it out could raise the mean.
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
        for case, item in zip(cases, scoring_items(domain, cases, structures, (), None, None), strict=True):
            if path := masks.get(case.name):
                mask = read_mask(path, item["image"], len(item.get("channel_names", ())) or 1)
                mask = _sized_like_its_scan(LabelMap.of(mask, path, written).as_classes(structures), case)
            else:
                mask = _empty_mask(case)
            rows += [row | {"mask_missing": path is None} for row in score_case(mask, item)]
    if all(row["mask_missing"] for row in rows):
        names = ", ".join(by_case(rows))
        raise UserError(f"{folder}: has no mask for any of the cases {names}. Name each mask as its case.")
    write_tables(output_dir, rows, one_piece=())


def _sized_like_its_scan(mask: Scan, case: Case) -> Scan:
    """Most writers put a 1 where a scan gives no voxel size. Only the scan says whether that is a millimetre."""
    if is_picture(case.image):
        return replace(mask, has_size=False)
    if 1 in mask.spacing:
        with suppress(UserError):  # scoring needs no image
            return replace(mask, has_size=case.read(None).has_size)
    return mask


def _empty_mask(case: Case) -> Scan:
    image = case.read(None)
    return replace(image, voxels=np.zeros((1, *image.shape), np.uint8))
