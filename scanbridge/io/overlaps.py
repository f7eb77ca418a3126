"""One rule for structures that overlap, in whatever form they come: the smaller structure wins.

A tumour inside its organ, or an organ inside the body's outline, thereby keeps all of its voxels.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np


def merged(masks: Iterable[np.ndarray]) -> np.ndarray:
    """One or more boolean masks of one shape as a label map with the values 1, 2 and so on, in their order.

    Of two masks with equally many voxels, the earlier one wins. A generator is read one mask at a time.
    """
    voxels, sizes = None, [np.inf]  # by value, so that every structure is smaller than the background
    for value, mask in enumerate(masks, start=1):
        voxels = np.zeros_like(mask, dtype=np.uint16) if voxels is None else voxels
        owners = voxels[mask]
        sizes.append(len(owners))
        voxels[mask] = np.where((np.array(sizes) > len(owners))[owners], value, owners)
    assert voxels is not None, "without a mask there is no shape"
    return voxels
