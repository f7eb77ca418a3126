from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from monai.transforms import Transform

from scanbridge.metrics.assessment import assess
from scanbridge.planning.signature import Signature


class AssessMaskd(Transform):
    """From the `Prediction` in `pred`, set `domain` and the fields of an `Assessment`."""

    def __init__(self, plan: Signature) -> None:
        self.labels = plan.labels

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        assessment, warning = assess(data["pred"], self.labels), data["image"].meta.get("warning")
        flags = [warning] * bool(warning) + assessment.flags
        return {**data, **assessment._asdict(), "domain": data["pred"].domain, "flags": flags}
