"""Choosing the structures to segment, and finding them in each domain's label values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from scanbridge.data.dataset import Domain, Structure, structure_key
from scanbridge.errors import UserError, suggestion
from scanbridge.io.reading import read_label

MOST_STRUCTURES = 255  # channel indices are stored and served as uint8


def numbered(values: Iterable[int]) -> tuple[Structure, ...]:
    """Structures for label values that have no names."""
    return tuple(Structure(f"label {value}", (int(value),)) for value in sorted(values) if value)


def structures_of(source: Domain) -> tuple[Structure, ...]:
    """A source's label table, or else the values found in its training labels."""
    labels = (case.label for case in source.part("train") if case.label)
    return source.structures or numbered({value for label in labels for value in np.unique(read_label(label).voxels)})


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


def channels_by_value(domain: Domain, wanted: Sequence[Structure]) -> dict[int, int]:
    """Map a domain's label values to the channels of the `wanted` structures, by name.

    Declared structures that are not wanted map to the background. A domain without a table can only be matched to
    structures that have no names either.
    """
    table = domain.structures or numbered(structure.values[0] for structure in wanted)
    by_name = {structure_key(structure.name): structure for structure in table}
    channels = {0: 0} | {value: 0 for structure in domain.structures for value in structure.values}
    for channel, structure in enumerate(wanted, start=1):
        match = by_name.get(structure_key(structure.name))
        if match is None:
            found = f"it has {', '.join(s.name for s in table)}" if domain.structures else "its labels have no names"
            raise UserError(
                f"{domain.folder}: has no structure called {structure.name!r} ({found}). "
                'Name its labels alike in dataset.json, as in {"labels": {"1": "liver"}}.'
            )
        channels |= dict.fromkeys(match.values, channel)
    return channels


def label_fields(domain: Domain, wanted: Sequence[Structure]) -> dict[str, object]:
    """What a data item needs so that `to_channels` can read its label."""
    return {"channels": channels_by_value(domain, wanted), "declared": bool(domain.structures)}


def to_channels(values: np.ndarray, channels: Mapping[int, int], declared: bool, path: object) -> np.ndarray:
    """Turn label values into channel indices. Where the values are `declared` in a table, any other is an error."""
    present = np.unique(values)
    unknown = [int(value) for value in present if value not in channels]
    if declared and unknown:
        raise UserError(f"{path}: has the undeclared label values {unknown[:8]}. Declare them, or correct the file.")
    result = np.zeros_like(values, dtype=np.uint8)
    for value in present:
        if channels.get(value):
            result[values == value] = channels[value]
    return result
