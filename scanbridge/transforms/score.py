from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from monai.transforms import Transform

from scanbridge.io.scan import Scan
from scanbridge.metrics.scores import score_case
from scanbridge.planning.plan import Plan


class ScoreMaskd(Transform):
    """Set `scores`: `pred` against the item's `label` file, on the original grid. An unlabelled item gets none."""

    def __init__(self, plan: Plan) -> None:
        self.names = [label.name for label in plan.labels]

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if not data.get("label"):
            return {**data, "scores": []}
        pred = data["pred"]
        others = tuple(pred.meta.get("other_affines", ()))
        mask = Scan(pred.as_tensor()[0].numpy(), pred.affine.numpy(), other_affines=others)
        rows = score_case(mask, data, self.names)
        return {**data, "scores": [row | {"confidence": data.get("confidence")} for row in rows]}
