from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from monai.transforms import Transform

from scanbridge.data.items import ScoringItem
from scanbridge.io.scan import Scan
from scanbridge.metrics.scores import score_case
from scanbridge.planning.plan import Plan


class ScoreMaskd(Transform):
    """Set `scores`: `pred` against the item's `label` file, on the original grid. An unlabelled item gets none."""

    def __init__(self, plan: Plan) -> None:
        """Stored configs pass the plan. Each item's `labelling` holds its structures."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        pred = data["pred"]
        others = tuple(pred.meta.get("other_affines", ()))
        mask = Scan(pred.as_tensor().numpy(), pred.affine.numpy(), other_affines=others)
        rows = score_case(mask, cast(ScoringItem, data))
        return {**data, "scores": [row | {"confidence": data.get("confidence")} for row in rows]}
