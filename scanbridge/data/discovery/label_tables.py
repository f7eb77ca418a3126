"""Finding the tables that name the values of a domain's labels."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Domain, Doubt
from scanbridge.data.labels.files import TabledFile, files_in
from scanbridge.data.labels.table import BIDS_TABLE, TABLE, read_table
from scanbridge.io.formats import stem_of


def with_table(domain: Domain, *paths: Path) -> Domain:
    """With the first of these tables that names anything. A faulty one stops only what needs the labels."""
    try:
        tables = (read_table(path) for path in paths if path.is_file())
        return replace(domain, structures=next(filter(None, tables), ()))
    except UserError as error:
        return domain.with_doubts(Doubt(str(error)))


def with_own_tables(domain: Domain, root: Path) -> Domain:
    """Each label is read by the table nearest to it below `root`. One that all share becomes the domain's."""
    if domain.structures:
        return domain
    tables_in = functools.cache(_tables_in)

    def nearest(mask: Path) -> Path | None:
        folders = (folder for folder in mask.parents[: len(mask.parts) - len(root.parts)] if tables_in(folder))
        return next((f / name for f in folders for name in _table_names(mask) if name in tables_in(f)), None)

    paths = {case: nearest(files_in(case.label)[0]) for case in domain.cases if case.label}
    try:
        tables = {path: read_table(path) if path else () for path in dict.fromkeys(paths.values())}
    except UserError as error:
        return domain.with_doubts(Doubt(str(error)))
    if len(set(tables.values())) <= 1:
        return replace(domain, structures=next(iter(tables.values()), ()))
    if other := next((path for path in tables if path and path.name == TABLE), None):
        text = f"{other}: does not name the values of all the labels. Give {root} one dataset.json that does."
        return domain.with_doubts(Doubt(text))
    cases = (
        replace(case, label=TabledFile(case.label, path))
        if isinstance(case.label, Path) and (path := paths[case]) and tables[path]
        else case
        for case in domain.cases
    )
    return replace(domain, cases=tuple(cases))


def _tables_in(folder: Path) -> set[str]:
    names = os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
    return {name for name in names if name == TABLE or name.endswith(".tsv")}


def _table_names(mask: Path) -> Iterator[str]:
    """The most specific first. By BIDS's inheritance principle, a table's name has some of its mask's entities."""
    *parts, suffix = stem_of(mask).split("_")
    entities = [part for part in parts if "-" in part]
    yield f"{stem_of(mask)}.tsv"
    for count in range(len(entities), -1, -1) if entities else ():
        yield from ("_".join([*some, suffix]) + ".tsv" for some in combinations(entities, count))
    yield from (TABLE, BIDS_TABLE)
