from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from monai.transforms import Orientationd

from scanbridge.planning.contract import AXCODES
from scanbridge.planning.plan import Plan
from scanbridge.portable.grid import stored_axcodes

KEYS = ("image", "label")


class OrientToPland(Orientationd):
    """MONAI's `Orientationd`, to the axes slice, row, column of the plan's plane. B-scans' axes depend on the file."""

    def __init__(self, plan: Plan) -> None:
        self.plane = plan.geometry.plane
        super().__init__(KEYS, AXCODES[self.plane or "axial"], labels=None, allow_missing_keys=True)

    def __call__(self, data: Mapping[Any, Any], lazy: bool | None = None) -> dict[Any, Any]:
        loaded: dict[Any, Any] = {
            key: data[key] for key in KEYS if hasattr(data.get(key), "affine")
        }  # a label may still be a path
        if self.plane:
            turned = super().__call__(loaded)
        else:
            turned = Orientationd(list(loaded), stored_axcodes(data["image"].affine.numpy()), labels=None)(loaded)
        image: Any = turned["image"]
        image.meta["is_own_copy"] = image.data_ptr() != data["image"].data_ptr()  # for `NormalizeDomaind`
        return {**data, **turned}
