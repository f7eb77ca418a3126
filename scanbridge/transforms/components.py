from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import nibabel as nib
import numpy as np
from monai.data import MetaTensor
from monai.transforms import Transform
from scipy import ndimage

from scanbridge.metrics.components import largest_component
from scanbridge.planning.plan import Plan


class KeepLargestPieced(Transform):
    """Reduce each structure in `pred` that the plan knows as one piece to its largest 3D component."""

    def __init__(self, plan: Plan) -> None:
        self.channels = [channel for channel, label in enumerate(plan.labels, start=1) if label.one_piece]

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        pred = data["pred"]
        mask = pred.as_tensor()[0].numpy().copy(order="K")
        # A view in one fixed orientation, so that a tie between components never depends on the file's axis order.
        upright = nib.orientations.apply_orientation(mask, nib.io_orientation(pred.affine.numpy()))
        for channel, box in enumerate(ndimage.find_objects(upright), start=1):
            if box and channel in self.channels:
                structure = np.ascontiguousarray(upright[box] == channel)
                upright[box][structure & ~largest_component(structure)] = 0
        return {**data, "pred": MetaTensor(mask[None], meta=pred.meta)}
