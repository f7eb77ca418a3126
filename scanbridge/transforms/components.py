from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import nibabel as nib
import numpy as np
from monai.data import MetaTensor
from monai.transforms import Transform

from scanbridge.common.masks import bounding_box, largest_component
from scanbridge.metrics.pieces import may_be_true
from scanbridge.planning.signature import Signature


class KeepLargestPieced(Transform):
    """Reduce each structure in `pred` that the plan knows as one piece to its largest 3D component.

    Where what is deleted may be a true part of the structure, that is added to `flags`. MONAI's
    `KeepLargestConnectedComponentd` could not say that, and breaks a tie by the file's order of axes.
    """

    def __init__(self, plan: Signature) -> None:
        self.labels = {channel: label for channel, label in enumerate(plan.labels, start=1) if label.usual.one_piece}

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        pred, flags = data["pred"], list(data.get("flags", ()))
        mask, affine = pred.as_tensor()[0].numpy().copy(order="K"), pred.affine.numpy()
        drawn = mask[bounding_box(mask)] if self.labels and mask.max() else mask
        # A view in one fixed orientation, so that a tie between components never depends on the file's axis order.
        turn = nib.io_orientation(affine)
        upright = nib.orientations.apply_orientation(drawn, turn)
        spacing = nib.affines.voxel_sizes(affine)[np.argsort(turn[:, 0])]
        is_divided = "prediction" in data and data["prediction"].has_blank_slices
        for channel, label in self.labels.items():
            if (found := upright == channel).any():
                box = bounding_box(found)
                kept = largest_component(found[box])
                deleted = found[box] & ~kept
                upright[box][deleted] = 0
                if may_be_true(deleted, kept, spacing, label) or (is_divided and deleted.any()):
                    share = max(0.01, np.count_nonzero(deleted) / np.count_nonzero(found[box]))
                    flags.append(f"{label.name} was found in several pieces, and {share:.0%} of it was deleted")
        return {**data, "pred": MetaTensor(mask[None], meta=pred.meta), "flags": flags}
