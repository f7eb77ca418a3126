from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from monai.transforms import Transform

from scanbridge.data.items import ScoringItem
from scanbridge.metrics.scores import score_case
from scanbridge.metrics.volumes import mask_of
from scanbridge.planning.plan import Plan


class ScoreMaskd(Transform):
    """Set `scores`: `pred` against the item's `label` file, on the original grid. An unlabelled item gets none."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        rows = score_case(mask_of(data["pred"], self.plan), cast(ScoringItem, data))
        return {**data, "scores": [row | {"confidence": data.get("confidence")} for row in rows]}
