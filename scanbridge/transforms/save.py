from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai.transforms import SaveImaged

from scanbridge.data.layouts import case_name
from scanbridge.files import PathLike
from scanbridge.io.outputs import recorded
from scanbridge.io.scan import Scan
from scanbridge.io.writing import output_path, write_like
from scanbridge.planning.plan import Plan


class SaveMaskd(SaveImaged):
    """Write `pred` as `output_dir/<case>.<the input's format>`, with the source data's own label values.

    It is a `SaveImaged` so that MONAI Label drops it and serves channel indices, which fit in a byte.
    """

    def __init__(self, plan: Plan, output_dir: PathLike) -> None:
        super().__init__(keys="pred")
        self.output_dir, self.values = Path(output_dir), plan.label_values

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        pred = data["pred"]
        source = Path(pred.meta["filename_or_obj"])
        path = output_path(self.output_dir, data.get("case") or case_name(source), source)
        with recorded(self.output_dir, path) as scratch:
            write_like(Scan(self.values[pred.as_tensor()[0].numpy()], pred.affine.numpy()), source, scratch)
        return {**data, "saved_to": path}
