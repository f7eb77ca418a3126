"""A label's voxels together with the names of their values. Every label and mask meets a model's structures here."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from scanbridge.common.errors import UserError
from scanbridge.common.masks import bounding_box, value_counts
from scanbridge.data.dataset import Structure, numbered, structure_key
from scanbridge.data.labels.files import Label, StructureFiles, label_digest, own_names, read_label_files
from scanbridge.data.labels.ignoring import IGNORE, is_ignore, without_ignore
from scanbridge.data.labels.interpolation import INTERPOLATED, interpolated_value
from scanbridge.io.dicom.labels import dicom_label_at
from scanbridge.io.scan import Scan

WHITE = 255


class UndeclaredError(UserError):
    """A label holds values that its table lacks."""


@dataclass(frozen=True)
class LabelMap:
    """`names` holds the name of each value in `scan`, apart from the background's 0."""

    scan: Scan
    names: Mapping[int, str]

    @classmethod
    def read(cls, path: Label, table: Sequence[Structure], image: Scan | None = None) -> LabelMap:
        """`table` is its folder's, and may be empty. With `image`, it comes back on that image's grid."""
        return cls.of(read_label_files(path, image), path, table)

    @classmethod
    def of(cls, scan: Scan, path: Label, table: Sequence[Structure]) -> LabelMap:
        try:
            return cls(scan, _named(tuple(value_counts(scan.voxels)), scan.layers, path, table))
        except UndeclaredError as error:
            if interpolated_value(scan.volume):
                raise UserError(f"{path}: looks interpolated: {INTERPOLATED}") from error
            raise

    def ignored(self) -> np.ndarray | None:
        """Which voxels have a value to ignore, if any has."""
        values = [value for value, name in self.names.items() if is_ignore(name)]
        return np.isin(self.scan.volume, values) if values else None

    def as_classes(self, structures: Sequence[Structure]) -> Scan:
        """Each voxel's place among `structures`, counted from 1, by name. Any other structure becomes background."""
        return self._renumbered({s.name: number for number, s in enumerate(structures, start=1)}, np.uint8)

    def as_values(self, structures: Sequence[Structure]) -> Scan:
        """The same, with each structure's own value."""
        return self._renumbered({s.name: s.values[0] for s in structures}, np.uint16)

    def _renumbered(self, numbers: Mapping[str, int], kind: type) -> Scan:
        by_key = {structure_key(name): number for name, number in numbers.items()}
        voxels: np.ndarray = np.zeros_like(self.scan.voxels, dtype=kind)
        box = bounding_box(self.scan.voxels) if self.scan.voxels.max() else ()
        for value, name in self.names.items():
            if number := by_key.get(structure_key(name)):
                np.copyto(voxels[box], number, casting="unsafe", where=self.scan.voxels[box] == value)
        return replace(self.scan, voxels=voxels)


def _named(values: Sequence[int], layers: int, path: Label, table: Sequence[Structure]) -> dict[int, str]:
    """A file's own names count if its table has any of them. They may all be like `Segment_1`, and mean nothing."""
    own = own_names(path)
    declared = {structure_key(name): s.name for s in table for name in s.former_names or (s.name,)}
    names = {value: declared[structure_key(name)] for value, name in own.items() if structure_key(name) in declared}
    only_counts = not isinstance(path, Path | str) or dicom_label_at(path)  # such values mean nothing to a table
    structures = without_ignore(table)
    if not names and not (structures and only_counts):
        listed = table if structures else (*numbered(values), *table)
        names = {value: structure.name for structure in listed for value in structure.values}
    if layers and structures:
        names = _of_layers(names, layers, path)
    elif [*values] == [WHITE] and len(structures) == 1 and WHITE not in names and not own:  # in black and white
        names = {WHITE: structures[0].name}
    if unknown := [own.get(value, value) for value in values if value not in names]:
        if isinstance(path, StructureFiles):
            raise UndeclaredError(
                f"{path}: is a mask of {unknown[0]!r}, which dataset.json does not declare. Declare it there, or give "
                f"it a declared name, as in --rename '{unknown[0]}={table[0].name}'."
            )
        raise UndeclaredError(
            f"{path}: has the undeclared label values {unknown[:8]}. Declare them if they are structures, or correct "
            f'the file. To leave a value out of every loss and score, call it "{IGNORE}" in dataset.json, as in '
            f'"{IGNORE}": {WHITE}.'
        )
    return {value: names[value] for value in values}


def _of_layers(names: Mapping[int, str], layers: int, path: Label) -> dict[int, str]:
    """A one-hot label has a mask for each declared value in their order, or one for each number up to the highest."""
    drawn = [value for value in sorted(names) if not is_ignore(names[value])]
    for values in (drawn, sorted(names), range(1, drawn[-1] + 1)):
        if len(values) == layers:
            return {layer: names[value] for layer, value in enumerate(values, start=1) if value in names}
    raise UserError(
        f"{path}: holds {layers} mask{'s' * (layers > 1)} of structures, and its table names {len(drawn)}. "
        "Give it one for each structure, or merge them into one label map."
    )


def values_in(label: Label) -> tuple[int, ...]:
    """Apart from 0. They are remembered, since several steps of a command ask."""
    return _stored_values(label, label_digest(label))[0]


@functools.cache
def _stored_values(label: Label, content: str) -> tuple[tuple[int, ...], int]:
    """With its `layers`. `content` is there to expire the memo."""
    scan = read_label_files(label)
    return tuple(value_counts(scan.voxels)), scan.layers


def drawn_in(label: Label, table: Sequence[Structure]) -> set[str]:
    """The `structure_key` of each structure that a label holds."""
    try:
        names: Mapping[int, str] = _named(*_stored_values(label, label_digest(label)), label, table)
    except UndeclaredError:
        names = LabelMap.read(label, table).names  # fails too, and has the voxels to say why
    return {structure_key(name) for name in names.values() if not is_ignore(name)}
