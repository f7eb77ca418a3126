"""Whether the pieces that the largest-piece rule deletes may be a true part of their structure."""

from __future__ import annotations

import numpy as np
import torch
from scipy.spatial import KDTree

from scanbridge.planning.signature import LabelPlan
from scanbridge.planning.survey import ONE_PIECE_SHARE

MUCH = 0.3  # of a structure. With more in other pieces, the largest may be the wrong one, wherever they lie.
ROUNDING = 1e-4  # what resampling may leave in a blank slice of a normalised scan
POINTS = 20_000  # of a mask, between which distances are measured


def may_be_true(deleted: np.ndarray, kept: np.ndarray, spacing: np.ndarray, label: LabelPlan) -> bool:
    """True if much was deleted, or if more was deleted beside the kept piece than labels have in stray specks.

    A gap in the scan or in the mask leaves a true piece nearby, whereas a network's false blobs lie anywhere.
    "Beside" is within the structure's usual radius.
    """
    share = np.count_nonzero(deleted) / np.count_nonzero(deleted | kept)
    if not 1 - ONE_PIECE_SHARE < share <= MUCH:
        return bool(share > MUCH)
    distances = KDTree(_points(kept) * spacing).query(_points(deleted) * spacing)[0]
    return bool(share * np.mean(distances < np.linalg.norm(label.usual.spread)) > 1 - ONE_PIECE_SHARE)


def has_blank_slices(image: torch.Tensor) -> bool:
    """Whether a scan, indexed (channel, slice, row, column), has slices of one value between those with content.

    Then any piece may be true, however small it is.
    """
    slices = image[0].flatten(1)
    filled = (slices.amax(dim=1) - slices.amin(dim=1) > ROUNDING).nonzero()
    return len(filled) > 0 and int(filled[-1] - filled[0]) >= len(filled)


def _points(mask: np.ndarray) -> np.ndarray:
    places = np.flatnonzero(mask)
    return np.column_stack(np.unravel_index(places[:: 1 + len(places) // POINTS], mask.shape))
