from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from scanbridge.io.scan import Scan
from scanbridge.planning.signature import Signature


class RestoreGridd(Transform):
    """Turn the `Prediction` in `pred` into uint8 class indices on the input's own grid, and keep it as `prediction`.

    MONAI's `Invertd` would need the very instances that preprocessed the scan, which MONAI Label rebuilds, and would
    hold all classes at full size at once.
    """

    def __init__(self, plan: Signature | None = None) -> None:
        """Stored configs pass their plan. A prediction knows its own way back."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        mask = data["pred"].in_scan()
        meta = data["image"].meta | {"affine": torch.from_numpy(mask.affine.copy())}
        return {**data, "prediction": data["pred"], "pred": MetaTensor(mask.voxels, meta=meta)}


def mask_of(data: Mapping[str, Any]) -> Scan:
    """An item's `pred` after `RestoreGridd`, with all that is known of its scan."""
    scan: Scan = data["prediction"].grid.scan
    return replace(scan, voxels=data["pred"].as_tensor().numpy(), channels=())
