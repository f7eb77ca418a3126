from __future__ import annotations

import hashlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from monai.transforms import SaveImaged

from scanbridge.common.files import PathLike
from scanbridge.common.stored import WEIGHTS
from scanbridge.data.layouts import case_name
from scanbridge.data.mask_folder import MaskFolder
from scanbridge.io.scan import Scan
from scanbridge.metrics.volumes import sizes_of
from scanbridge.planning.signature import Signature
from scanbridge.transforms.restore import mask_of


class SaveMaskd(SaveImaged):
    """Write `pred` as `output_dir/<case>.<the input's format>`, with the source data's own label values.

    It is a `SaveImaged` so that MONAI Label drops it and serves channel indices, which fit in a byte.

    Args:
        bundle_root: the model, which the folder's review list names for each mask.
        format: `dicom-seg`, `rtstruct` or `separate`, in which each mask is written as well.
    """

    def __init__(
        self, plan: Signature, output_dir: PathLike, bundle_root: PathLike | None = None, format: str | None = None
    ) -> None:
        super().__init__(keys="pred")
        self.plan, self.bundle_root = plan, bundle_root
        self.folder = MaskFolder(Path(output_dir), plan.structures, format)

    @cached_property
    def model(self) -> str | None:
        """Its folder's name, and the start of its weights' SHA-256."""
        if self.bundle_root is None:
            return None
        root = Path(self.bundle_root).resolve()
        name = root.parent.name if root.name == "bundle" else root.name
        return f"{name} {hashlib.sha256((root / WEIGHTS).read_bytes()).hexdigest()[:12]}"

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        pred = data["pred"]
        source, channels = Path(pred.meta["filename_or_obj"]), mask_of(data)
        row = {"case": data.get("case") or case_name(source)}
        row |= {key: data[key] for key in ("domain", "confidence", "unfamiliar", "flags", "coverage")}
        row["scores"] = data["structure_scores"]
        row |= sizes_of(channels, self.plan) | {"model": self.model}
        mask = Scan(self.plan.label_values[channels.voxels], channels.affine)
        return {**data, "saved_to": self.folder.add(row, mask, *data.get("images", [source]))}
