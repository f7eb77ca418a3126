from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from monai.transforms import Orientationd, Transform

from scanbridge.planning.plan import Plan


class OrientToPland(Transform):
    """MONAI's `Orientationd`, to the axes slice, row, column. For B-scans those depend on the file."""

    def __init__(self, plan: Plan) -> None:
        self.geometry = plan.geometry

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        keys = [key for key in ("image", "label") if hasattr(data.get(key), "affine")]
        d: dict[Any, Any] = Orientationd(keys, self.geometry.axcodes(data["image"].affine.numpy()), labels=None)(data)
        d["image"].meta["is_own_copy"] = d["image"].data_ptr() != data["image"].data_ptr()  # for `NormalizeDomaind`
        return d
