from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from monai.transforms import Transform

from scanbridge.metrics.assessment import assess
from scanbridge.planning.plan import Plan


class AssessMaskd(Transform):
    """From the probabilities in `pred`, set the fields of an `Assessment`, and on the plan's grid `uncertainty`."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        probabilities = torch.as_tensor(data["pred"]).as_subclass(torch.Tensor).float().cpu()
        (evidence,) = getattr(data["pred"], "meta", {}).get("evidence", [None])
        assessment = assess(probabilities, evidence, self.plan, self.plan.domain(data["domain"]).usual_confidence)
        notes = [
            data["image"].meta.get("warning"),
            data.get("misfit"),
        ]
        return {
            **data,
            **assessment._asdict(),
            "flags": [*filter(None, notes), *assessment.flags],
            "uncertainty": 1 - probabilities.amax(dim=0, keepdim=True),
        }
