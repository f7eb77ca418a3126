from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import nibabel as nib
from monai.data import MetaTensor
from monai.transforms import Transform

from scanbridge.common.masks import bounding_box, largest_component
from scanbridge.planning.plan import Plan


class KeepLargestPieced(Transform):
    """Reduce each structure in `pred` that the plan knows as one piece to its largest 3D component."""

    def __init__(self, plan: Plan) -> None:
        self.channels = [channel for channel, label in enumerate(plan.labels, start=1) if label.one_piece]

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        pred = data["pred"]
        mask = pred.as_tensor()[0].numpy().copy(order="K")
        drawn = mask[bounding_box(mask)] if self.channels and mask.max() else mask
        # A view in one fixed orientation, so that a tie between components never depends on the file's axis order.
        upright = nib.orientations.apply_orientation(drawn, nib.io_orientation(pred.affine.numpy()))
        for channel in self.channels:
            if (found := upright == channel).any():
                box = bounding_box(found)
                structure = found[box]
                upright[box][structure & ~largest_component(structure)] = 0
        return {**data, "pred": MetaTensor(mask[None], meta=pred.meta)}
