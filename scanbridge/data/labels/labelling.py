"""How a folder's labels fit a model's structures, of which it may label only some."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from scanbridge.common.errors import UnmatchedLabelsError, UserError
from scanbridge.common.masks import IGNORED
from scanbridge.data.dataset import Case, Domain, Structure, numbered, structure_key
from scanbridge.data.labels.files import Label
from scanbridge.data.labels.ignoring import declares_ignore, without_ignore
from scanbridge.data.labels.maps import LabelMap, drawn_in
from scanbridge.data.labels.sparse import sampled_labels, skipped_slices
from scanbridge.data.labels.structures import numbers_in, table_of
from scanbridge.io.scan import Scan


@dataclass(frozen=True)
class Labelling:
    """What it takes to read one folder's labels for a model.

    Attributes:
        table: the folder's names for its values. Without any, they match only structures that have no names either.
        structures: the model's.
        unlabelled: the classes, counted from 1, that these labels say nothing about.
        sampled: the folder's `sampled_labels`.
    """

    table: tuple[Structure, ...]
    structures: tuple[Structure, ...]
    unlabelled: tuple[int, ...] = ()
    sampled: frozenset[Label] = frozenset()

    def read(self, label: Label, image: Scan | None = None) -> Scan:
        """A label as class indices, on the grid of `image` if that is given.

        They are uint8, or int16 if some voxels are `IGNORED`: those with the value to ignore, and undrawn slices.
        """
        stored = LabelMap.read(label, self.table, image)
        classes, ignored = stored.as_classes(self.structures), stored.ignored()
        skipped = None
        if not declares_ignore(self.table):
            skipped = skipped_slices(stored.scan.volume, stored.scan.spacing, label in self.sampled)
        if ignored is None and skipped is None:
            return classes
        voxels = classes.voxels.astype(np.int16)
        if ignored is not None:
            voxels[0, ignored] = IGNORED
        if skipped is not None:
            np.moveaxis(voxels[0], skipped.axis, 0)[skipped.slices] = IGNORED
        return replace(classes, voxels=voxels)

    def as_json(self) -> list[object]:
        """For the hashes of caches and checkpoints."""
        return [
            [(s.name, s.values, s.former_names) for s in self.table],
            [s.name for s in self.structures],
            self.unlabelled,
            *["sampled"] * bool(self.sampled),
        ]


def labelling_of(
    domain: Domain, wanted: Sequence[Structure], cases: Sequence[Case], expected: Collection[str] | None = None
) -> Labelling:
    """A structure is unlabelled if the domain's table lacks it, or declares it and none of these cases draws it.

    Args:
        expected: the names of the structures that every scan has. Any other may truly be absent from all the cases,
            so it stays labelled. By default all are expected.
    """
    table, labels = table_of(domain), [case.label for case in cases if case.label]
    keys = [structure_key(structure.name) for structure in wanted]
    named = without_ignore(table)
    declared = {structure_key(s.name) for s in named or numbered(structure.values[0] for structure in wanted)}
    if not declared & set(keys):
        found = f"it has {', '.join(s.name for s in named)}" if named else "its labels have no names"
        raise UnmatchedLabelsError(
            f"{domain.folder}: has no structure called {wanted[0].name!r} ({found}). "
            'Name its labels alike with --rename OLD=NEW, or in dataset.json, as in {"labels": {"1": "liver"}}.'
        )
    if not named:
        _require_same_numbers(domain.folder, wanted, labels, table)
    undrawn = declared & {structure_key(s.name) for s in wanted if expected is None or s.name in expected}
    for label in labels:
        undrawn -= drawn_in(label, table) if undrawn else set()
    unlabelled = (number for number, key in enumerate(keys, start=1) if key in undrawn or key not in declared)
    return Labelling(table, tuple(wanted), tuple(unlabelled), sampled_labels(domain))


def _require_same_numbers(
    folder: Path, wanted: Sequence[Structure], labels: Sequence[Label], table: Sequence[Structure]
) -> None:
    """Labels without names are matched by number, which is wrong if they lack some numbers and have others."""
    numbers, drawn = {structure.values[0] for structure in wanted}, set()
    for label in labels:
        drawn |= numbers_in(label, table)
        if numbers <= drawn:
            return
    if drawn - numbers:
        raise UnmatchedLabelsError(
            f"{folder}: its labels hold the values {sorted(drawn)}, the model's are {sorted(numbers)}, and nothing "
            f"says which is which. In its dataset.json, give them the model's names, such as {wanted[0].name!r}."
        )


def labelling_to_train(
    domain: Domain, wanted: Sequence[Structure], cases: Sequence[Case], expected: Collection[str] | None = None
) -> Labelling:
    """`labelling_of`, unless a structure that the table lacks may be there under another name."""
    if problem := misnamed(domain, wanted):
        raise UserError(problem)
    labelling = labelling_of(domain, wanted, cases, expected)
    if len(labelling.unlabelled) == len(wanted):
        names = ", ".join(structure.name for structure in wanted)
        raise UserError(
            f"{domain.folder}: no training label holds any of {names}. Check them, or leave the folder out."
        )
    return labelling


def misnamed(domain: Domain, wanted: Sequence[Structure]) -> str | None:
    """What to say of a table that lacks some of the `wanted` structures, and has others."""
    own, keys = ({structure_key(s.name): s for s in without_ignore(each)} for each in (table_of(domain), wanted))
    missing = ", ".join(repr(structure.name) for key, structure in keys.items() if key not in own)
    others = ", ".join(repr(structure.name) for key, structure in own.items() if key not in keys)
    if not (missing and others):
        return None
    return (
        f"{domain.folder}: has no structure called {missing}, but has {others}. Name them alike with --rename OLD=NEW. "
        "If they are different structures, declare them all in the dataset.json of each folder."
    )
