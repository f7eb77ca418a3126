from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from monai.transforms import Transform

from scanbridge.data.items import ScoringItem
from scanbridge.metrics.scores import score_case
from scanbridge.planning.signature import Signature
from scanbridge.transforms.restore import mask_of


class ScoreMaskd(Transform):
    """Set `scores`: `pred` against the item's `label` file, on the original grid. An unlabelled item gets none."""

    def __init__(self, plan: Signature | None = None) -> None:
        """Stored configs pass their plan. Each item's `labelling` holds its structures."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        rows = score_case(mask_of(data), cast(ScoringItem, data))
        return {**data, "scores": [row | {"confidence": data.get("confidence")} for row in rows]}
