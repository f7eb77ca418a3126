"""A trained model, for the command line, notebooks and MONAI Label alike."""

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
from scanbridge.metrics.volumes import mask_of, sizes_of
from scanbridge.planning.plan import Plan
from scanbridge.runs.workflow import Workflow
from scanbridge.sharing.models import find_bundle


@dataclass(frozen=True)
class Segmentation:
    """`mask` is the same kind of object as the image was, and `labels` names its values.

    `volumes` are in ml. A scan without a physical size has None for each, and `areas` in pixels instead.

    `confidence` and each structure's entry in `scores` estimate Dice from 0 to 1. `flags` is empty for a good case.
    """

    mask: Any
    labels: dict[str, int]
    domain: str
    confidence: float
    unfamiliar: bool
    volumes: Mapping[str, float | None]
    scores: dict[str, float | None]
    coverage: dict[str, str]
    flags: list[str]
    areas: Mapping[str, float | None]


class Model:
    """Runs our own installed configs on a MODEL's plan and weights. Its own configs are code, and are never run.

    Args:
        translator: whether it must be one, or must not. None takes either.
    """

    def __init__(
        self, model: PathLike, device: str | None = None, trust: bool = False, translator: bool | None = None
    ) -> None:
        self.folder, self.device, self.trust = find_bundle(model, translator), device, trust
        self.plan = Plan.of_bundle(self.folder)

    def __repr__(self) -> str:
        return f"Model(domains={self.domains}, labels={self.labels})"

    @property
    def domains(self) -> list[str]:
        return [domain.name for domain in self.plan.domains]

    @property
    def labels(self) -> dict[str, int]:
        return {label.name: label.value for label in self.plan.labels}

    def segment(self, image: Any, domain: str | None = None, affine: Any = None) -> Segmentation:
        """One scan: a path, a nibabel or SimpleITK image, a `MetaTensor`, an array, or a list with one per channel."""
        if self.plan.is_translator:
            raise UserError("This model is a translator. Call translate.")
        item = self.predict(as_source(image, affine), domain=domain)
        channels = mask_of(item["pred"], self.plan)
        mask = like(replace(channels, voxels=self.plan.label_values[channels.voxels]), image)
        sizes, unknown = sizes_of(channels, self.plan), dict.fromkeys(self.labels)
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
        if self.plan.is_translator:
            raise UserError("This model is a translator. Call translate.")
        values = {"domain": domain, "format": format, "uncertainty": uncertainty}
        self.run(["inference"], None, dataset_dir=inputs, output_dir=out, **values)

    def translate(self, image: Any, to: str | None = None, domain: str | None = None, affine: Any = None) -> Any:
        """One scan in the look of `to`, which may be left out where there is only one other."""
        if not self.plan.is_translator:
            raise UserError("This model is a segmenter. Call segment.")
        item = self.predict(as_source(image, affine), domain=domain, to=to)
        first, *others = item["translations"].values()
        if others:
            raise UserError(f"The model translates to {', '.join(item['targets'])}. Choose one as `to`.")
        return like(replace(first, is_picture=item["image"].meta["is_picture"]), image)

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
            folder = Path(out or scratch)
            self.run(
                ["inference", "evaluate"],
                dataset_dir=data,
                split=split,
                domain=domain,
                output_dir=folder,
                rename=rename,
            )
            return read_json(folder / "metrics.json")

    def export(self, out: PathLike, format: str | None = None, public: bool = False) -> str:
        """As `scanbridge export`. Returns where the model went."""
        from scanbridge.sharing.export import export  # applying a model needs none of its imports

        return export(self.folder, out, format, public, self.trust)

    @fitting_in_memory("Running the model")
    def run(self, configs: Sequence[str], ids: Mapping[str, Any] | None = None, **values: Any) -> None:
        """Run installed configs on this model. `ids` are the user's `--set`."""
        values |= self._values
        for key, value in (ids or {}).items():
            known = Workflow(self.plan.bundle, configs)
            if key not in known or key in values:
                raise UserError(f"--set {key}: no such id can be set. {suggestion(key, {*known.ids()} - {*values})}")
            known.check_value(key, value)
        Workflow(self.plan.bundle, configs, ids, **values).run()

    def predict(self, image: Source | Sequence[Source], **choices: Any) -> dict[str, Any]:
        """The item that `inference.json` makes of a scan, with nothing saved."""
        preprocessing, evaluator, postprocessing = self._steps
        with unwrapped(), fitting_in_memory("The scan", FOR_A_SCAN):
            return postprocessing(evaluator.predict(preprocessing({"image": image, **choices})))  # type: ignore[no-any-return]

    def ready(self) -> Model:
        """Load the weights now, so that wrong ones are an error now."""
        self._steps  # noqa: B018
        return self

    @property
    def _values(self) -> dict[str, Any]:
        return {"bundle_root": self.folder, "trust": self.trust, "device_name": self.device}

    @cached_property
    @fitting_in_memory("The model")
    def _steps(self) -> tuple[Any, Any, Any]:
        workflow = Workflow(self.plan.bundle, ["inference"], **self._values)
        unsaved = [step for step in workflow["postprocessing"].transforms if not isinstance(step, SaveImaged)]
        return workflow["preprocessing"], workflow["evaluator"], Compose(unsaved)
