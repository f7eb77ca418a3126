"""Labels that are drawn on only some slices, with the others left blank."""

from __future__ import annotations

import functools
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from scanbridge.common.errors import UserError
from scanbridge.common.masks import bounding_box
from scanbridge.data.dataset import Domain
from scanbridge.data.labels.files import Label, label_digest, read_label_files

# A structure goes on across a gap if the slices on both sides have this Dice, and share this much of its widest slice.
# One that truly ends gets narrow first, and the next one begins elsewhere.
LEAST_DICE, LEAST_WIDTH = 0.5, 0.25
LEAST_AREA = 20  # voxels
THIN = 2  # slices in a row
FLAT = 10  # times as wide as a slice is thick. No lesion is so flat and lies in the plane of the slices.


class Skipped(NamedTuple):
    """`slices` are the indices, along `axis`, of those that nobody drew on."""

    axis: int
    slices: np.ndarray


def skipped_slices(label: np.ndarray, spacing: np.ndarray, is_sampled: bool = False) -> Skipped | None:
    """The blank slices that cut through a structure or, where only single slices are drawn, that may hold one.

    Args:
        is_sampled: whether it is one of the `sampled_labels`, so that single slices need no further evidence.
    """
    if min(label.shape) == 1 or not label.any():
        return None
    box = bounding_box(label)
    for axis in (2, 1, 0):
        slices = np.moveaxis(label[box], axis, 0)
        drawn = np.flatnonzero(slices.any(axis=(1, 2)))
        if len(drawn) == len(slices) and not is_sampled:
            continue
        areas = np.count_nonzero(slices, axis=(1, 2))
        gaps = [(drawn[at], drawn[at + 1]) for at in np.flatnonzero(np.diff(drawn) > 1)]
        least = max(LEAST_AREA, LEAST_WIDTH * areas.max())
        cuts = [(first, last) for first, last in gaps if _goes_on(slices[first], slices[last], least)]
        start, runs = box[axis].start, len(gaps) + 1
        are_single = len(drawn) == runs and (is_sampled or is_flat(areas.max(), spacing, axis))
        if are_single or (cuts and len(drawn) <= THIN * runs):
            return Skipped(axis, _between_samples(drawn + start, areas[drawn], label.shape[axis]))
        if cuts:
            return Skipped(axis, start + np.concatenate([np.arange(first + 1, last) for first, last in cuts]))
    return None


def sampled_labels(domain: Domain) -> frozenset[Label]:
    """Those of each part in which all labels are drawn on single slices, and at least one clearly skips the others.

    By itself, a structure on one or two thick slices could be a small lesion that is drawn whole.
    """
    found: set[Label] = set()
    for part in ("train", "test"):
        labels, is_clear = [case.label for case in domain.part(part) if case.label], False
        for label in labels:
            is_single, skips = _sampling(label)
            if not is_single:
                break
            is_clear |= skips
        else:
            found.update(labels if is_clear else ())
    return frozenset(found)


def _sampling(label: Label) -> tuple[bool, bool]:
    """Whether it has no two drawn slices in a row, and whether it shows by itself that it skips some."""
    with suppress(UserError, OSError):  # the step that needs the label says what is wrong with it
        return _stored_sampling(label, label_digest(label))
    return False, False


@functools.cache
def _stored_sampling(label: Label, content: str) -> tuple[bool, bool]:
    """`content` is there to expire the memo."""
    scan = read_label_files(label)
    voxels = scan.volume
    drawn = (np.flatnonzero(np.moveaxis(voxels, axis, 0).any(axis=(1, 2))) for axis in range(3))
    is_single = min(scan.shape) > 1 and any((np.diff(slices) > 1).all() for slices in drawn)
    return is_single, is_single and skipped_slices(voxels, scan.spacing) is not None


def is_flat(area: int, spacing: np.ndarray, axis: int) -> bool:
    """Whether so many voxels in one slice are too wide to be a whole structure."""
    return bool(np.sqrt(area * np.delete(spacing, axis).prod()) >= FLAT * spacing[axis])


def _goes_on(first: np.ndarray, second: np.ndarray, least_overlap: float) -> bool:
    overlap = np.count_nonzero((first == second) & (first > 0))
    mean_area = (np.count_nonzero(first) + np.count_nonzero(second)) / 2
    return bool(overlap >= max(least_overlap, LEAST_DICE * mean_area))


def _between_samples(drawn: np.ndarray, areas: np.ndarray, size: int) -> np.ndarray:
    """Who draws every fifth slice has also seen the next fifth one, and left it blank. From there on it is background.

    That holds only where the drawing has become narrow, since otherwise they may just have stopped.
    """
    steps = np.diff(drawn)
    step, is_narrow = steps.min(initial=size), areas <= areas.max() / 2
    is_regular = len(steps) > 1 and step > 1 and not (steps % step).any()
    first = max(0, drawn[0] - step + 1) if is_regular and is_narrow[0] else 0
    stop = min(size, drawn[-1] + step) if is_regular and is_narrow[-1] else size
    return np.setdiff1d(np.arange(first, stop), drawn)
