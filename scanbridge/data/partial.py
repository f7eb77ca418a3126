"""Folders that label only some of a model's structures."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from scanbridge.data.dataset import Case, Domain, Structure, structure_key
from scanbridge.data.structures import label_fields, table_of, to_channels, values_in
from scanbridge.errors import UserError


def partial_fields(
    domain: Domain, wanted: Sequence[Structure], cases: Sequence[Case], expected: Collection[str] | None = None
) -> dict[str, Any]:
    """`label_fields`, and as `unlabelled` the channels of the structures that these cases' labels say nothing about.

    Those are the structures that the domain's table lacks, and those that it declares and no label draws.

    Args:
        expected: the names of the structures that every scan has. Any other may truly be absent from all the cases,
            so it stays labelled. By default all are expected.
    """
    fields = label_fields(domain, wanted, partial=True)
    channels, declared = set(range(1, len(wanted) + 1)), set(fields["channels"].values())
    undrawn = {c for c in channels & declared if expected is None or wanted[c - 1].name in expected}
    for label in (case.label for case in cases if case.label):
        if not undrawn:
            break
        undrawn -= set(to_channels(np.array(values_in(label)), path=label, **fields).tolist())
    if not fields["declared"]:
        _require_same_numbers(domain, wanted, cases)
    return fields | {"unlabelled": sorted(channels - declared | undrawn)}


def _require_same_numbers(domain: Domain, wanted: Sequence[Structure], cases: Sequence[Case]) -> None:
    """Labels without names are matched by number, which is wrong if they lack some numbers and have others."""
    numbers, drawn = {structure.values[0] for structure in wanted}, set()
    for label in (case.label for case in cases if case.label):
        drawn |= set(values_in(label)) - {0}
        if numbers <= drawn:
            return
    if drawn - numbers:
        raise UserError(
            f"{domain.folder}: its labels hold the values {sorted(drawn)}, the model's are {sorted(numbers)}, and "
            f"nothing says which is which. In its dataset.json, give them the model's names, such as "
            f"{wanted[0].name!r}."
        )


def training_fields(
    domain: Domain, wanted: Sequence[Structure], cases: Sequence[Case], expected: Collection[str] | None = None
) -> dict[str, Any]:
    """`partial_fields`, unless a structure that the table lacks may be there under another name."""
    if problem := misnamed(domain, wanted):
        raise UserError(problem)
    return partial_fields(domain, wanted, cases, expected)


def misnamed(domain: Domain, wanted: Sequence[Structure]) -> str | None:
    """What to say of a table that lacks some of the `wanted` structures, and has others."""
    own, keys = {structure_key(s.name): s for s in table_of(domain)}, {structure_key(s.name): s for s in wanted}
    missing = ", ".join(repr(structure.name) for key, structure in keys.items() if key not in own)
    others = ", ".join(repr(structure.name) for key, structure in own.items() if key not in keys)
    if not (missing and others):
        return None
    return (
        f"{domain.folder}: has no structure called {missing}, but has {others}. Name them alike in dataset.json. "
        "If it does not label a structure, declare that one there too, with a value that is not in use."
    )
