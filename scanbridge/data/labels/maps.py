"""A label's voxels together with the names of their values. Every label and mask meets a model's structures here."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scanbridge.common.errors import UserError
from scanbridge.common.masks import bounding_box, value_counts
from scanbridge.data.dataset import Structure, numbered, structure_key
from scanbridge.data.labels.files import Label, StructureFiles, label_digest, own_names, read_label_files
from scanbridge.io.dicom.labels import dicom_label_at
from scanbridge.io.scan import Scan

WHITE = 255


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
        return cls(scan, _named(tuple(value_counts(scan.voxels)), path, table))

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


def _named(values: Iterable[int], path: Label, table: Sequence[Structure]) -> dict[int, str]:
    """A file's own names count if its table has any of them. They may all be like `Segment_1`, and mean nothing."""
    own = own_names(path)
    declared = {structure_key(name): s.name for s in table for name in s.former_names or (s.name,)}
    names = {value: declared[structure_key(name)] for value, name in own.items() if structure_key(name) in declared}
    only_counts = isinstance(path, StructureFiles) or dicom_label_at(path)  # such values mean nothing to a table
    if not names and not (table and only_counts):
        names = {value: structure.name for structure in table or numbered(values) for value in structure.values}
    if [*values] == [WHITE] and len(table) == 1 and not own:  # a mask in black and white
        names = {WHITE: table[0].name}
    if unknown := [own.get(value, value) for value in values if value not in names]:
        raise UserError(f"{path}: has the undeclared label values {unknown[:8]}. Declare them, or correct the file.")
    return {value: names[value] for value in values}


def values_in(label: Label) -> tuple[int, ...]:
    """Apart from 0. They are remembered, since several steps of a command ask."""
    return _stored_values(label, label_digest(label))


@functools.cache
def _stored_values(label: Label, content: str) -> tuple[int, ...]:
    """`content` is there to expire the memo."""
    return tuple(value_counts(read_label_files(label).voxels))


def drawn_in(label: Label, table: Sequence[Structure]) -> set[str]:
    """The `structure_key` of each structure that a label holds."""
    return {structure_key(name) for name in _named(values_in(label), label, table).values()}
