"""A stage that chooses among the models of earlier stages, without any label."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch

from scanbridge.common.files import PathLike
from scanbridge.data.items import Item, image_item
from scanbridge.data.study import Study
from scanbridge.metrics.assessment import assess
from scanbridge.planning.plan import Plan
from scanbridge.runs.workflow import Workflow

logger = logging.getLogger(__name__)


def items_to_judge(study: Study, scans: int) -> list[Item]:
    """Up to so many training scans of each target."""
    cases = {target.name: study.training_cases(target) for target in study.targets}
    return [image_item(case, name) for name, own in cases.items() for case in own[:: 1 + (len(own) - 1) // scans]]


@dataclass(frozen=True)
class ChooseModel:
    """Copies the bundle with the highest estimated Dice on `items` to `output_dir`. The first one wins a tie."""

    candidates: Sequence[PathLike]
    items: Sequence[Item]
    output_dir: PathLike
    device: torch.device
    trust: bool

    def run(self) -> None:
        scores = {Path(bundle): self._estimated_dice(Path(bundle)) for bundle in self.candidates}
        best = max(scores, key=scores.__getitem__)
        listed = ", ".join(f"{bundle.parent.name} {100 * score:.0f}" for bundle, score in scores.items())
        logger.info("The estimated Dice of the stages' models is: %s. That of %s is kept.", listed, best.parent.name)
        shutil.copytree(best, self.output_dir, dirs_exist_ok=True)

    def _estimated_dice(self, bundle: Path) -> float:
        plan, values = Plan.of_bundle(bundle), {"device": self.device, "trust": self.trust, "items": self.items}
        evaluator = Workflow(plan.bundle, ["inference"], None, bundle_root=bundle, **values)["evaluator"]
        return fmean(assess(evaluator.predict(item)["pred"], plan.labels).confidence for item in evaluator.dataset)
