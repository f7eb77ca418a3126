"""Choosing the structures to segment, and finding them in each domain's label values."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scanbridge.data.dataset import Domain, Structure, structure_key
from scanbridge.errors import UserError, suggestion
from scanbridge.io.formats import SEGMENTS, content_digest, suffix_of
from scanbridge.io.reading import read_label
from scanbridge.io.segments import segment_names

MOST_STRUCTURES = 255  # channel indices are stored and served as uint8


def numbered(values: Iterable[int]) -> tuple[Structure, ...]:
    """Structures for label values that have no names."""
    return tuple(Structure(f"label {value}", (int(value),)) for value in sorted(values) if value)


def table_of(domain: Domain) -> tuple[Structure, ...]:
    """A domain's label table, or else the segments that its label files name. So it may open those."""
    if domain.structures:
        return domain.structures
    found: dict[str, Structure] = {}
    names = {case.label: segment_names(case.label) for case in domain.cases if case.label}
    for label, own in names.items():
        if not own and any(names.values()):
            raise UserError(f"{label}: does not name its values, as other labels do. Name them in a dataset.json.")
        for value, name in own.items():
            taken = {structure.values[0] for structure in found.values()}
            found.setdefault(structure_key(name), Structure(name, (max(taken) + 1 if value in taken else value,)))
    return tuple(sorted(found.values(), key=lambda structure: structure.values))


def values_in(label: Path) -> tuple[int, ...]:
    return _values_in(label, content_digest(label))


@functools.cache
def _values_in(label: Path, content: str) -> tuple[int, ...]:
    """`content` is there to expire the memo."""
    return tuple(np.flatnonzero(np.bincount(read_label(label).voxels.ravel(order="K"))).tolist())


def structures_of(source: Domain) -> tuple[Structure, ...]:
    """A source's label table, or else the values found in its training labels."""
    labels = (case.label for case in source.part("train") if case.label)
    return table_of(source) or numbered({value for label in labels for value in values_in(label)})


def choose_structures(source: Domain, wanted: Sequence[str | int] | None) -> list[Structure]:
    """The structures that `--labels` asks for, by name, by value or as `all`."""
    available = structures_of(source)
    if not wanted:
        chosen = [structure for structure in available if structure.default]
    elif list(wanted) == ["all"]:
        chosen = list(available)
    else:
        lookup = {str(structure.values[0]): structure for structure in available}
        lookup |= {structure_key(structure.name): structure for structure in available}
        for name in map(str, wanted):
            if structure_key(name) not in lookup:
                advice = suggestion(name, [structure.name for structure in available])
                raise UserError(f"--labels: {source.folder} has no structure {name!r}. {advice}")
        chosen = list(dict.fromkeys(lookup[structure_key(str(name))] for name in wanted))
    if not 0 < len(chosen) <= MOST_STRUCTURES:
        raise UserError(
            f"{source.folder}: its labels hold {len(chosen)} structures, and 1 to {MOST_STRUCTURES} are needed. "
            "Check that they are label maps, or choose with --labels."
        )
    return chosen


def channels_by_value(domain: Domain, wanted: Sequence[Structure], partial: bool = False) -> dict[int, int]:
    """Map a domain's label values to the channels of the `wanted` structures, by name.

    Declared structures that are not wanted map to the background. A domain without a table can only be matched to
    structures that have no names either.

    Args:
        partial: whether it is enough that the domain has some of the `wanted` structures.
    """
    declared = table_of(domain)
    table = declared or numbered(structure.values[0] for structure in wanted)
    by_name = {structure_key(structure.name): structure for structure in table}
    channels = {0: 0} | {value: 0 for structure in declared for value in structure.values}
    matches = [by_name.get(structure_key(structure.name)) for structure in wanted]
    for channel, (structure, match) in enumerate(zip(wanted, matches, strict=True), start=1):
        if match:
            channels |= dict.fromkeys(match.values, channel)
        elif not (partial and any(matches)):
            found = f"it has {', '.join(s.name for s in table)}" if declared else "its labels have no names"
            raise UserError(
                f"{domain.folder}: has no structure called {structure.name!r} ({found}). "
                'Name its labels alike in dataset.json, as in {"labels": {"1": "liver"}}.'
            )
    return channels


def label_fields(domain: Domain, wanted: Sequence[Structure], partial: bool = False) -> dict[str, Any]:
    """What a data item needs so that `to_channels` can read its label."""
    channels, table = channels_by_value(domain, wanted, partial), table_of(domain)
    fields: dict[str, Any] = {"channels": channels, "declared": bool(table)}
    if any(case.label and suffix_of(case.label) == SEGMENTS for case in domain.cases):
        fields["names"] = {structure_key(structure.name): channels[structure.values[0]] for structure in table}
    return fields


def item_channels(values: np.ndarray, item: Mapping[str, Any]) -> np.ndarray:
    """`to_channels` for an item with `label_fields`."""
    return to_channels(values, item["channels"], item["declared"], Path(item["label"]), item.get("names"))


def _by_own_names(path: Path, numbers: Mapping[str, int]) -> dict[int, int] | None:
    """The number of each value that the file names itself. None if its names are all like `Segment_1`."""
    own = {value: structure_key(name) for value, name in segment_names(path).items()}
    known = {value: numbers[key] for value, key in own.items() if key in numbers}
    return {0: 0} | known if known else None


def in_table_values(values: np.ndarray, table: Sequence[Structure], path: Path) -> np.ndarray:
    """A label with its domain's values, also where its file numbers the structures in its own way."""
    own = _by_own_names(path, {structure_key(structure.name): structure.values[0] for structure in table})
    return _renumbered(values, own, True, path, np.uint16) if own else values


def to_channels(
    values: np.ndarray, channels: Mapping[int, int], declared: bool, path: Path, names: Mapping[str, int] | None = None
) -> np.ndarray:
    """Turn label values into channel indices. Where the values are `declared` in a table, any other is an error.

    Args:
        names: the channels by structure, for a file that names its own values.
    """
    return _renumbered(values, (names and _by_own_names(path, names)) or channels, declared, path, np.uint8)


def _renumbered(values: np.ndarray, channels: Mapping[int, int], declared: bool, path: Path, kind: type) -> np.ndarray:
    present = np.unique(values)
    unknown = [int(value) for value in present if value not in channels]
    if declared and unknown:
        shown = [segment_names(path).get(value, value) for value in unknown[:8]]
        raise UserError(f"{path}: has the undeclared label values {shown}. Declare them, or correct the file.")
    result: np.ndarray = np.zeros_like(values, dtype=kind)
    for value in present:
        if channels.get(value):
            result[values == value] = channels[value]
    return result
