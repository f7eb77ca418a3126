"""Segmenting, assessing and scoring with any `Predictor`, through the same configs as a bundle's model."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from monai.transforms import Compose, SaveImaged

from scanbridge.common.errors import FOR_A_SCAN, UserError, fitting_in_memory, suggestion, unwrapped
from scanbridge.common.files import PathLike, read_json
from scanbridge.data.labels.renaming import Renames
from scanbridge.data.layouts import DataArgument
from scanbridge.inference.memory import as_source, like
from scanbridge.io.reading import Source
from scanbridge.metrics.volumes import sizes_of
from scanbridge.planning.signature import Signature
from scanbridge.prediction import Predictor
from scanbridge.runs.workflow import Workflow
from scanbridge.transforms.restore import mask_of


@dataclass(frozen=True)
class Segmentation:
    """`mask` is the same kind of object as the image was, and `labels` names its values.

    `volumes` are in ml. A scan without a physical size has None for each, and `areas` in pixels instead.

    `confidence` and each structure's entry in `scores` estimate Dice from 0 to 1. `flags` is empty for a good case.
    """

    mask: Any
    labels: dict[str, int]
    domain: str | None
    confidence: float
    unfamiliar: bool
    volumes: Mapping[str, float | None]
    scores: dict[str, float | None]
    coverage: dict[str, str]
    flags: list[str]
    areas: Mapping[str, float | None]


class Segmenter:
    """Runs an installed bundle's configs, with `values` in place of some of their ids."""

    def __init__(self, signature: Signature, bundle: str, /, **values: Any) -> None:
        self.signature, self._bundle, self._values = signature, bundle, values

    @staticmethod
    def of(predictor: Predictor) -> Segmenter:
        values = {"predictor": predictor, "signature": predictor.signature, "bundle_root": None, "initialize": []}
        return Segmenter(predictor.signature, "scanbridge_segmenter", **values)

    @property
    def labels(self) -> dict[str, int]:
        return {label.name: label.value for label in self.signature.labels}

    def segment(self, image: Any, domain: str | None = None, affine: Any = None) -> Segmentation:
        """One scan: a path, a nibabel or SimpleITK image, a `MetaTensor`, an array, or a list with one per channel."""
        self._require_structures()
        item = self.predict(as_source(image, affine), domain=domain)
        classes = mask_of(item)
        mask = like(replace(classes, voxels=self.signature.label_values[classes.voxels]), image)
        sizes, unknown = sizes_of(classes, self.signature), dict.fromkeys(self.labels)
        volumes, areas = sizes.get("ml", unknown), sizes.get("pixels", unknown)
        facts = {key: item[key] for key in ("domain", "confidence", "unfamiliar", "coverage", "flags")}
        return Segmentation(mask, self.labels, volumes=volumes, areas=areas, scores=item["structure_scores"], **facts)

    def segment_files(
        self,
        inputs: PathLike | Sequence[PathLike],
        out: PathLike,
        domain: str | None = None,
        format: str | None = None,
        uncertainty: bool = False,
    ) -> None:
        """As `scanbridge segment`. The formats `dicom-seg` and `rtstruct` carry the patient's identity."""
        self._require_structures()
        values = {"domain": domain, "format": format, "uncertainty": uncertainty}
        self.run(["inference"], None, dataset_dir=inputs, output_dir=out, **values)

    def _require_structures(self) -> None:
        if not self.signature.labels:
            raise UserError("This model is a translator. Call translate.")

    def evaluate(
        self,
        data: DataArgument,
        split: str = "test",
        domain: str | None = None,
        out: PathLike | None = None,
        rename: Renames = None,
    ) -> dict[str, Any]:
        """The content of `metrics.json`. The tables are kept if `out` names a folder for them."""
        with tempfile.TemporaryDirectory() as scratch:
            folder, values = Path(out or scratch), {"split": split, "domain": domain, "rename": rename}
            self.run(["inference", "evaluate"], None, dataset_dir=data, output_dir=folder, **values)
            return read_json(folder / "metrics.json")

    @fitting_in_memory("Running the model")
    def run(self, configs: Sequence[str], ids: Mapping[str, Any] | None = None, **values: Any) -> None:
        """Run installed configs on this model. `ids` are the user's `--set`."""
        values |= self._values
        if ids:
            _check_ids(ids, Workflow(self._bundle, configs), taken=values)
        Workflow(self._bundle, configs, ids, **values).run()

    def predict(self, image: Source | Sequence[Source], **choices: Any) -> dict[str, Any]:
        """The item that `inference.json` makes of a scan, with nothing saved."""
        evaluator, postprocessing = self._steps
        with unwrapped(), fitting_in_memory("The scan", FOR_A_SCAN):
            item = evaluator.dataset.transform({"image": image, **choices})
            return postprocessing(evaluator.predict(item))  # type: ignore[no-any-return]

    @cached_property
    @fitting_in_memory("The model")
    def _steps(self) -> tuple[Any, Any]:
        workflow = Workflow(self._bundle, ["inference"], **self._values)
        unsaved = [step for step in workflow["postprocessing"].transforms if not isinstance(step, SaveImaged)]
        return workflow["evaluator"], Compose(unsaved)


def _check_ids(ids: Mapping[str, Any], known: Workflow, taken: Mapping[str, Any]) -> None:
    for key, value in ids.items():
        if key not in known or key in taken:
            raise UserError(f"--set {key}: no such id can be set. {suggestion(key, {*known.ids()} - {*taken})}")
        known.check_value(key, value)
