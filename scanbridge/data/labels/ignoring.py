"""The name that marks voxels which nobody has labelled. They enter no loss and no score."""

from __future__ import annotations

from collections.abc import Iterable

from scanbridge.data.dataset import Structure, structure_key

IGNORE = "ignore"  # as nnU-Net calls it


def is_ignore(name: str) -> bool:
    return structure_key(name) == IGNORE


def without_ignore(table: Iterable[Structure]) -> tuple[Structure, ...]:
    """A table lists the value to ignore like a structure, so that it goes wherever the table goes."""
    return tuple(structure for structure in table if not is_ignore(structure.name))


def declares_ignore(table: Iterable[Structure]) -> bool:
    """Such a table's labels say themselves what is undrawn, so a blank slice in them is background."""
    return any(is_ignore(structure.name) for structure in table)
