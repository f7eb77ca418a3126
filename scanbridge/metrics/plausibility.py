"""Whether a mask's structures are as the source's labels have them: in size and in place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from scanbridge.common.masks import bounding_box, largest_component
from scanbridge.planning.signature import LabelPlan

Coverage = Literal["whole", "cut", "outside"]

REACH = 2.0  # standard deviations from a structure's centre to its end
CUT_FACE = 0.1  # a structure is cut where its face at the scan's edge is this share of its widest section
TRACE = 0.25  # of the usual volume. Less says little about where a structure lies.
# A size is odd beyond this factor, and also beyond this many of the source's standard deviations.
ODD_FACTOR, ODD_SPREADS = 2.0, 3.0
ODD_DISTANCE = 1.5  # from its usual place, in the structure's own radii


@dataclass(frozen=True)
class Found:
    """One structure of a mask. Triples are in the plan's unit, ordered slice, row, column.

    Attributes:
        size: as a multiple of its usual volume.
        centre: where its middle lies, allowing for what the scan's edge has cut off.
        is_cut: whether it reaches the scan's edge, so that the scan may hold only a part of it.
    """

    label: LabelPlan
    size: float
    centre: np.ndarray | None = None
    length: np.ndarray | None = None
    is_cut: bool = False

    @property
    def oddness(self) -> float:
        """How many times larger or smaller it is than can be expected. 1 is within reason."""
        label = self.label
        limit = max(ODD_FACTOR, math.exp(ODD_SPREADS * label.usual.volume_spread))
        may_be_small = self.is_cut or not label.usual.always_present
        return max(1.0, self.size / limit, 1.0 if may_be_small else 1 / (limit * max(self.size, 1e-3)))


def find_structure(drawn: np.ndarray, label: LabelPlan, spacing: np.ndarray) -> Found:
    if not drawn.any():
        return Found(label, 0.0)
    box = bounding_box(drawn)
    kept = largest_component(drawn[box]) if label.usual.one_piece else drawn[box]
    centre, length, is_cut = np.zeros(3), np.zeros(3), False
    for axis, (side, size) in enumerate(zip(box, drawn.shape, strict=True)):
        sections = np.zeros(size)
        sections[side] = kept.sum(axis=tuple({0, 1, 2} - {axis}))
        filled, reach = np.flatnonzero(sections) * spacing[axis], REACH * label.usual.spread[axis]
        centre[axis], length[axis] = np.average(np.arange(size), weights=sections) * spacing[axis], np.ptp(filled)
        at_start, at_end = sections[[0, -1]] > CUT_FACE * sections.max() if size > 1 else (False, False)
        if at_start and not at_end:
            centre[axis] = min(centre[axis], filled[-1] - reach)
        elif at_end and not at_start:
            centre[axis] = max(centre[axis], filled[0] + reach)
        # A single slice cuts whatever is usually thicker. In pictures, nothing is.
        is_cut |= bool(at_start or at_end or (size == 1 and label.anatomy and label.usual.spread[axis] > spacing[axis]))
    volume = np.count_nonzero(kept) * spacing.prod() / 1000
    return Found(label, float(volume / label.usual.volume), centre, length, is_cut)


def body_scale(structures: Sequence[Found]) -> float:
    """The body's length as a share of the usual, such as 0.5 in a child. The largest structure shows it, if uncut."""
    main = max(structures, key=lambda found: found.size * found.label.usual.volume * found.label.usual.always_present)
    return (
        1.0 if main.is_cut or not main.size or not main.label.usual.always_present else min(1.0, main.size ** (1 / 3))
    )


def common_centre(structures: Sequence[Found], trust: np.ndarray, scale: float = 1.0) -> np.ndarray | None:
    """Where the structures that were found put the middle of them all. Large and sure ones count most."""
    votes = [
        (f.centre - scale * np.array(f.label.usual.offset), w * min(1, f.size))
        for f, w in zip(structures, trust, strict=True)
        if f.centre is not None and f.label.anatomy
    ]
    weights = [weight for _, weight in votes]
    return np.average([vote for vote, _ in votes], axis=0, weights=weights) if sum(weights) > 0 else None


def out_of_view(
    structures: Sequence[Found], trust: np.ndarray, spacing: np.ndarray, shape: Sequence[int]
) -> list[bool]:
    """For each structure, whether there is next to nothing of it because it belongs at the scan's edge or beyond."""
    scale = body_scale(structures)
    centre = common_centre(structures, trust, scale)

    def is_beyond(found: Found) -> bool:
        if centre is None or not found.label.usual.always_present or found.size >= TRACE * scale**3:
            return False
        place = centre + scale * np.array(found.label.usual.offset) + spacing / 2  # from the edge, not the first voxel
        margin = scale * np.array(found.label.usual.spread) / 2
        return bool(((place < margin) | (place > spacing * shape - margin)).any())

    return [is_beyond(found) for found in structures]


def coverage_of(found: Found, is_out_of_view: bool) -> Coverage:
    """What the mask shows comes first: a structure that was drawn is in the scan, however small it is."""
    if found.size:
        return "cut" if found.is_cut else "whole"
    return "outside" if is_out_of_view else "whole"


def is_misplaced(found: Found, centre: np.ndarray | None) -> bool:
    if centre is None or found.centre is None or not found.label.usual.always_present:
        return False
    radius = REACH * np.linalg.norm(found.label.usual.spread) / math.sqrt(3)
    return bool(np.linalg.norm(found.centre - found.label.usual.offset - centre) > ODD_DISTANCE * radius)


def runs_on(found: Found) -> bool:
    """Whether it is over twice as long as usual along some axis, as when it spills into a part of the body beyond."""
    if found.length is None or not (found.label.usual.always_present and found.label.usual.one_piece):
        return False
    usual = 2 * REACH * np.array(found.label.usual.spread) * math.exp(found.label.usual.volume_spread)
    return bool((found.length > ODD_FACTOR * usual).any())


def reversed_axes(structures: Sequence[Found]) -> list[int]:
    """The axes along which the structures clearly lie in the opposite of their usual order."""
    seen = [found for found in structures if found.size >= TRACE and found.label.usual.always_present]
    if len(seen) < 2:
        return []
    own, usual = np.array([found.centre for found in seen]), np.array([found.label.usual.offset for found in seen])
    own, usual = own - own.mean(axis=0), usual - usual.mean(axis=0)
    is_clear = usual.std(axis=0) > np.mean([found.label.usual.spread for found in seen], axis=0)
    return np.flatnonzero(is_clear & ((own * usual).sum(axis=0) < -0.5 * (usual**2).sum(axis=0))).tolist()
