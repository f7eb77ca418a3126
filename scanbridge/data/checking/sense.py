"""Labels that are well formed and make no sense: measuring each against its image, and what to say of a folder."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from scanbridge.common.errors import UserError
from scanbridge.common.masks import bounding_box
from scanbridge.data.checking.sheets import Sheets, sheets_of
from scanbridge.data.checking.turns import Fits, fits_of, turned_labels
from scanbridge.data.checking.undrawn import Anatomy, Place, are_rare, undrawn_organs
from scanbridge.data.dataset import Case, Domain, Structure
from scanbridge.data.labels.files import label_digest
from scanbridge.data.labels.ignoring import IGNORE, declares_ignore
from scanbridge.data.labels.interpolation import INTERPOLATED, interpolated_value
from scanbridge.data.labels.maps import LabelMap
from scanbridge.data.labels.sparse import sampled_labels, skipped_slices
from scanbridge.data.labels.structures import table_of
from scanbridge.io.formats import content_digest
from scanbridge.io.scan import Scan

MOST_NAMED = 30  # cases in one warning
FEWEST_CASES, NEARLY_ALL = 3, 0.8
MARK_UNDRAWN = f'give the undrawn voxels a value that dataset.json calls "{IGNORE}"'


class Sense(NamedTuple):
    """What is measured in one label.

    Attributes:
        ignored: how many of its voxels enter no loss and no score.
        leaves_out_slices: whether those are blank slices, which nothing declares.
        has_gaps: whether it has such slices, which count as background since its table declares what to ignore.
        sheets: by structure.
    """

    anatomy: Anatomy
    ignored: int
    leaves_out_slices: bool = False
    has_gaps: bool = False
    sheets: Mapping[str, Sheets] = {}
    is_interpolated: bool = False
    fits: Fits | None = None


def sense_of(label: LabelMap, image: Scan, table: Sequence[Structure], is_sampled: bool) -> Sense:
    """`label` is on the grid of `image`. `is_sampled` is as for `skipped_slices`."""
    voxels, spacing, unknown = label.scan.volume, image.spacing, label.ignored()
    ignored, cut_along = 0, set()
    if unknown is not None:
        ignored, voxels = int(np.count_nonzero(unknown)), np.where(unknown, 0, voxels)
        cut_along = {axis for axis in range(3) if np.moveaxis(unknown, axis, 0).all(axis=(1, 2)).any()}
    skipped = None if cut_along else skipped_slices(voxels, spacing, is_sampled)
    leaves_out_slices = skipped is not None and not declares_ignore(table)
    if skipped:
        cut_along = {skipped.axis}
        ignored += leaves_out_slices * len(skipped.slices) * voxels.size // voxels.shape[skipped.axis]

    axes, middle = image.affine[:3, :3], np.array(image.shape) / 2
    anatomy = Anatomy({}, np.abs(axes) @ middle, ignored * float(spacing.prod()), is_slice=min(image.shape) == 1)
    if not voxels.any():
        return Sense(anatomy, ignored)
    sheets: dict[str, Sheets] = {}
    for name, box, mask in _structures(voxels, label.names):
        centre = np.array([side.start + side.stop for side in box]) / 2
        anatomy.places[name] = Place(axes @ (centre - middle), np.count_nonzero(mask) * float(spacing.prod()))
        sheets[name] = None if ignored or skipped or anatomy.is_slice else sheets_of(mask, spacing, image.shape)
    along = [axis for axis in range(3) if axis not in cut_along]
    fits = fits_of(voxels, image.voxels, along, image.is_picture) if along else None
    has_gaps = skipped is not None and not leaves_out_slices
    return Sense(anatomy, ignored, leaves_out_slices, has_gaps, sheets, bool(interpolated_value(voxels)), fits)


def _structures(voxels: np.ndarray, names: Mapping[int, str]) -> Iterable[tuple[str, tuple[slice, ...], np.ndarray]]:
    """Each one's name, its box, and its mask in that box."""
    outer = bounding_box(voxels)
    boxes: dict[str, dict[int, tuple[slice, ...]]] = defaultdict(dict)
    for value, box in enumerate(ndimage.find_objects(voxels[outer]), start=1):
        if box:
            boxes[names[value]][value] = box
    for name, own in boxes.items():
        box = tuple(
            slice(around.start + min(side.start for side in sides), around.start + max(side.stop for side in sides))
            for around, *sides in zip(outer, *own.values(), strict=True)
        )
        yield name, box, functools.reduce(np.logical_or, (voxels[box] == value for value in own))


def read_nonsense(domain: Domain, cases: Sequence[Case]) -> list[str]:
    """`nonsense` of these cases, which it reads. What cannot be read is left to the step that needs it."""
    senses, labelled = {}, [(case, case.label) for case in cases if case.label]
    table, sampled = (table_of(domain), sampled_labels(domain)) if labelled else ((), frozenset())
    for case, label in labelled:
        with suppress(UserError, OSError):
            senses[case] = _read_sense(case, table, label in sampled, label_digest(label), content_digest(*case.images))
    return nonsense(domain, senses)


@functools.cache
def _read_sense(case: Case, table: tuple[Structure, ...], is_sampled: bool, *contents: str) -> Sense:
    """A run scores a case with two models. `contents` are there to expire the memo."""
    assert case.label
    image = case.read(None)
    return sense_of(LabelMap.read(case.label, table, image), image, table, is_sampled)


def nonsense(domain: Domain, measured: Mapping[Case, Sense]) -> list[str]:
    """The warnings for a domain's labels. Each names all the cases that it concerns."""
    senses = {case.name: sense for case, sense in measured.items()}
    found: dict[str, list[str]] = defaultdict(list)
    for case, sense in senses.items():
        if sense.leaves_out_slices:
            found[
                "labels skip slices, in {}. The blank slices enter no loss and no score. "
                f'If they are truly empty, declare an unused value as "{IGNORE}" in dataset.json.'
            ].append(case)
        if sense.has_gaps:
            found[
                f"labels skip slices, in {{}}. The blank slices count as background, unless you {MARK_UNDRAWN}."
            ].append(case)
        if sense.is_interpolated:
            found[f"labels look interpolated, in {{}}: {INTERPOLATED}"].append(case)
    for case, turn in turned_labels({case: sense.fits for case, sense in senses.items() if sense.fits}).items():
        found[
            f"labels lie turned against their images, in {{}}. They follow the images' edges much better once {turn}. "
            "Look at one over its image, and save them as the images lie."
        ].append(case)
    warnings = [f"{domain.folder}: {text.format(_listed(cases))}" for text, cases in found.items()]
    for name, cases in _drawn_in_sheets(senses).items():
        warnings.append(
            f"{domain.folder}: labels skip slices of {name!r}, in {_listed(cases)}. It is drawn on single slices, and "
            f"counts as background on the others, unless you {MARK_UNDRAWN}."
        )
    # In OCT, fluid comes and goes, yet always lies in the same layers.
    return warnings if domain.is_oct else warnings + _lacking(domain, measured)


def _drawn_in_sheets(senses: Mapping[str, Sense]) -> dict[str, list[str]]:
    """By structure, the cases in which it is drawn on single slices that are not left out."""
    found = {}
    for name in dict.fromkeys(name for sense in senses.values() for name in sense.sheets):
        having = {case: sense for case, sense in senses.items() if name in sense.sheets}
        sparse = sum(bool(sense.sheets[name] or sense.leaves_out_slices) for sense in having.values())
        kinds = ("flat", "small") if sparse >= max(FEWEST_CASES, NEARLY_ALL * len(having)) else ("flat",)
        found[name] = [case for case, sense in having.items() if sense.sheets[name] in kinds]
    return {name: cases for name, cases in found.items() if cases}


def _lacking(domain: Domain, senses: Mapping[Case, Sense]) -> list[str]:
    """Empty labels are named where they are the exception, since many scans have no tumour."""
    empty = [case for case, sense in senses.items() if not sense.anatomy.places]
    empty = empty if are_rare(len(empty), len(senses)) else []
    undrawn = undrawn_organs({case.name: sense.anatomy for case, sense in senses.items() if case not in empty})
    return [f"{case.label}: is empty, unlike the other labels. Check that it was saved." for case in empty] + [
        f"{domain.folder}: {name!r} is not drawn in {_listed(cases)}, although the place where the other labels have "
        f"it is in view. It counts as absent. If it is there, draw it, or {MARK_UNDRAWN}."
        for name, cases in undrawn.items()
    ]


def _listed(cases: Sequence[str]) -> str:
    more = len(cases) - MOST_NAMED
    return ", ".join(cases[:MOST_NAMED]) + f" and {more} more" * (more > 0)
