"""Labels that are stored with a mask for each structure, along a further axis."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from scanbridge.common.errors import UserError
from scanbridge.io.overlaps import merged


def from_one_hot(masks: np.ndarray, path: Path) -> tuple[np.ndarray, int]:
    """The masks along the first axis as one label of the values 1, 2 and so on, and how many structures there are.

    The first or the last may be the background's. It overlaps no other, and fills the rest or most of the border.
    """
    if any(np.count_nonzero(mask) != np.count_nonzero(mask == max(1, mask.max())) for mask in masks):
        raise UserError(
            f"{path}: holds {len(masks)} volumes with several values, so they are not one mask for each structure. "
            "Save the label map that belongs to its image as a file of its own."
        )
    is_last = _share_of_border(masks[-1]) > _share_of_border(masks[0])
    outer, others = (masks[-1] > 0, masks[:-1]) if is_last else (masks[0] > 0, masks[1:])
    drawn = others.any(axis=0)
    if not (outer & drawn).any() and ((outer | drawn).all() or _share_of_border(outer) > 0.5):
        masks = others
    return merged(mask > 0 for mask in masks)[None], len(masks)


def _share_of_border(mask: np.ndarray) -> float:
    faces = [mask.take([0, -1], axis).ravel() for axis, size in enumerate(mask.shape) if size > 1]
    return float(np.mean(np.concatenate(faces or [mask.ravel()]) > 0))
