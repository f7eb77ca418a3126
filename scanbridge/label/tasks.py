"""MONAI Label's interfaces for segmenting or translating, training, and choosing the next scan."""

from __future__ import annotations

import logging
import os
import tempfile
from pathlib import Path
from typing import Any

from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from scanbridge.common.errors import UserError
from scanbridge.common.stored import WEIGHTS
from scanbridge.data.items import Item
from scanbridge.io.formats import NIFTI, SEGMENTS, content_digest, suffix_of
from scanbridge.io.scan import Scan
from scanbridge.io.volumes.segments import segment_fields
from scanbridge.io.writing import output_path, write_like
from scanbridge.label.serving import FINE_TUNING, ServedModel
from scanbridge.model import Model
from scanbridge.planning.plan import AUTO
from scanbridge.runs.workflow import Workflow

RESULT_FORMATS = (*NIFTI, ".nrrd", SEGMENTS, ".mha")
FINAL = "final"  # the datastore's tag for a submitted label

logger = logging.getLogger(__name__)


class Infer(InferTask):
    """Answers in bytes: a mask's channel indices, or a translation from 0 to 255."""

    def __init__(self, served: ServedModel) -> None:
        self.served, plan = served, served.plan
        labels = {label.name: channel for channel, label in enumerate(plan.labels, start=1)}
        choices = {"domain": plan.domain_choices}
        if plan.is_translator:
            choices["to"] = [AUTO, *(domain.name for domain in plan.domains if domain.route)]
        kind = InferType.OTHERS if plan.is_translator else InferType.SEGMENTATION
        super().__init__(kind, labels, 3, f"A scanbridge model for {', '.join(plan.domain_choices[1:])}", choices)

    def is_valid(self) -> bool:
        return True

    def get_path(self, validate: bool = True) -> str:
        return str(self.served.app.latest / WEIGHTS)

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        image, asked = Path(request["image"]), request.get("result_extension")
        if asked and asked not in RESULT_FORMATS:
            raise UserError(f"A result cannot be written as {asked}. Ask for one of {', '.join(RESULT_FORMATS)}.")
        item = self.served.predict(image, request.get("domain"), self.served.plan.chosen(request.get("to")))
        own = suffix_of(output_path(Path(), "result", image))
        # One file goes back, so a format with a second one will not do. MONAI Label deletes it.
        handle, result = tempfile.mkstemp(asked or {".mhd": ".mha", ".nhdr": ".nrrd"}.get(own, own))
        os.close(handle)
        fields = segment_fields(list(self.labels)) if asked == SEGMENTS else {}
        write_like(Scan(item["pred"].numpy(), item["pred"].affine.numpy()), image, Path(result), fields)
        facts = {key: item[key] for key in ("domain", "confidence", "unfamiliar", "flags") if key in item}
        return result, facts | ({"to": item["targets"][0]} if "targets" in item else {"label_names": self.labels})


class FineTune(TrainTask):
    def __init__(self, served: ServedModel) -> None:
        super().__init__("Fine-tunes each domain's own route on its submitted labels")
        self.served, self.steps = served, Workflow(*FINE_TUNING)["steps"]

    def config(self) -> dict[str, Any]:
        return {"steps": self.steps}

    def __call__(self, request: dict[str, Any], datastore: Any) -> dict[str, Any]:
        corrections = _corrections(self.served, datastore)
        bundle = self.served.fine_tune(corrections, request.get("steps", self.steps))
        return {"model": str(bundle), "cases": len(corrections)}


class Adapt(TrainTask):
    def __init__(self, served: ServedModel) -> None:
        super().__init__("Adapts the model to the unlabelled scans. With 0 steps it takes its usual time")
        self.served = served

    def config(self) -> dict[str, Any]:
        return {"steps": 0}

    def __call__(self, request: dict[str, Any], datastore: Any) -> dict[str, Any]:
        datastore.refresh()
        images = [Path(datastore.get_image_uri(case)) for case in _visible(datastore.get_unlabeled_images())]
        result = self.served.adapt(images, request.get("steps") or None)
        if corrections := _corrections(self.served, datastore):  # which the adapted model has not learned
            result["model"] = str(self.served.fine_tune(corrections, Workflow(*FINE_TUNING)["steps"]))
        return result


class LeastConfident(Strategy):
    """Each unlabelled scan is offered once before any is offered again, so that one can be skipped."""

    def __init__(self, served: ServedModel) -> None:
        super().__init__("The scan whose mask the model is least sure of")
        self.served = served
        self.model: Model | None = None
        self.confidences: dict[tuple[str, str | None], float] = {}
        self.offered: set[str] = set()

    def __call__(self, request: dict[str, Any], datastore: Any) -> dict[str, Any] | None:
        if self.model is not (model := self.served.model):
            self.model, self.confidences, self.offered = model, {}, set()
        cases = set(_visible(datastore.get_unlabeled_images()))
        if not cases - self.offered:
            self.offered = set()
        ranked = sorted((self._confidence(datastore, case), case) for case in cases - self.offered)
        if not ranked:
            return None
        confidence, case = ranked[0]
        self.offered.add(case)
        return {"id": case, "confidence": confidence}

    def _confidence(self, datastore: Any, case: str) -> float:
        image, domain = Path(datastore.get_image_uri(case)), datastore.get_image_info(case).get("domain")
        key = content_digest(image), domain
        if key not in self.confidences:
            try:
                self.confidences[key] = self.served.predict(image, domain)["confidence"]
            except UserError as error:
                logger.warning("%s", error)
                self.confidences[key] = 0.0  # it needs a person all the more
        return self.confidences[key]


def _corrections(served: ServedModel, datastore: Any) -> list[Item]:
    datastore.refresh()
    return [
        served.correction(
            Path(datastore.get_image_uri(case)),
            Path(datastore.get_label_uri(case, FINAL)),
            datastore.get_image_info(case).get("domain"),
            datastore.get_label_info(case, FINAL).get("label_info", ()),
        )
        for case in _visible(datastore.get_labeled_images())
    ]


def _visible(cases: list[str]) -> list[str]:
    """The datastore lists macOS's `._` files as scans."""
    return sorted(case for case in cases if not case.startswith("."))
