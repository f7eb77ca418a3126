"""The translator's MONAI transforms. An `image` here is indexed (channel, B-scan, row, column)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from retouch_mdt.artefacts import artefacts, filled
from retouch_mdt.bscans import ARTEFACT, body_regions, regions, scaled_to_unit, vendor_look
from retouch_mdt.histograms import HistogramStep
from scanbridge.errors import UserError
from scanbridge.io.scan import Scan
from scanbridge.planning.appearance import recognise
from scanbridge.planning.plan import DomainPlan, Plan


class ScaleToUnitd(Transform):
    """Scale `image` from its black and white to 0 and 1, and note those in its metadata. Without a plan it is OCT."""

    def __init__(self, plan: Plan | None = None) -> None:
        self.is_oct = plan is None or plan.geometry.plane == "bscan"

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        scaled, black, white = scaled_to_unit(image.numpy()[0], np.dtype(image.meta["stored_as"]), self.is_oct)
        meta = image.meta | {"black": black, "white": white, "is_oct": self.is_oct}
        return {**data, "image": MetaTensor(torch.from_numpy(scaled)[None], meta=meta)}


class RouteTranslationd(Transform):
    """Settle which domain `image` comes from and which `targets` it goes to, and note both for the inferer.

    Args:
        domain: the source, unless the item names it. Without either it is recognised.
        to: the targets, unless the item names them. By default they are all but the source itself.
    """

    def __init__(self, plan: Plan, domain: str | None = None, to: Sequence[str] | str | None = None) -> None:
        self.plan, self.domain = plan, domain
        self.to = self._targets(to)
        if name := plan.chosen(domain):
            plan.domain(name)

    def _targets(self, to: Sequence[str] | str | None) -> list[DomainPlan]:
        targets = [self.plan.domain(name, "--to") for name in dict.fromkeys([to] if isinstance(to, str) else to or ())]
        for target in targets:
            if not target.route:
                raise UserError(f"--to: the model was not trained to translate to {target.name!r}. Choose another.")
        return targets

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image, plan = data["image"], self.plan
        path = image.meta["filename_or_obj"]
        name = plan.chosen(self.domain) or plan.chosen(data.get("domain"))
        source = plan.domain(name) if name else self._recognise(image)
        if source not in plan.sources:
            raise UserError(f"{path}: is {source.name!r}, which the model only translates to. Give it another's scans.")
        wanted = self._targets(data.get("to")) or self.to or plan.domains
        targets = [domain for domain in wanted if domain.route and domain != source]
        if not targets:
            raise UserError(f"{path}: is {source.name!r} already. Choose another --to, or correct it with --domain.")
        image.meta |= {"source": plan.domains.index(source), "routes": [target.route for target in targets]}
        return {**data, "domain": source.name, "recognised": name is None, "targets": [t.name for t in targets]}

    def _recognise(self, image: MetaTensor) -> DomainPlan:
        # Each has a folder of its own, so all are rivals even where they share a route.
        rivals = [domain.model_copy(update={"route": index}) for index, domain in enumerate(self.plan.domains)]
        volume, meta = image.numpy()[0], image.meta
        if meta["is_oct"]:
            return self.plan.domain(recognise(volume, rivals, meta["filename_or_obj"], vendor_look).name)
        return self.plan.domain(recognise(stored_values(volume, meta), rivals, meta["filename_or_obj"]).name)


def stored_values(translation: np.ndarray, meta: Mapping[str, Any]) -> np.ndarray:
    """From 0 to 1 back to the input's own range and data type."""
    kind = np.dtype(meta["stored_as"])
    result = np.empty(translation.shape, kind)
    for index, bscan in enumerate(translation):  # one by one, to spare two more copies of the volume
        values = bscan * np.float32(meta["white"] - meta["black"]) + np.float32(meta["black"])
        result[index] = values if kind.kind == "f" else np.rint(values)
    return result


class RestoreTranslationsd(Transform):
    """Set `translations`: by target, a `Scan` on the input's grid.

    OCT keeps its range and data type. CT is in Hounsfield units within its window, and MR runs from 0 to 1000.
    `pred` becomes the first of them in bytes, since that is all that MONAI Label's clients show.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.geometry = plan, plan.geometry

    def _scale(self, target: str, meta: Mapping[str, Any]) -> Mapping[str, Any]:
        black, white = self.plan.domain(target).window or (0, 1000)
        return meta if meta["is_oct"] else {"black": black, "white": white, "stored_as": "int16"}

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        meta, volumes = data["image"].meta, np.asarray(data["pred"].cpu())
        affine = np.array(meta["original_affine"])
        back = self.geometry.turn(affine, back=True)

        def restored(volume: np.ndarray, scale: Mapping[str, Any]) -> np.ndarray:
            return np.asarray(nib.orientations.apply_orientation(stored_values(volume, scale), back))

        scans = {
            target: Scan(restored(volume, self._scale(target, meta)), affine)
            for target, volume in zip(data["targets"], volumes, strict=True)
        }
        shown = restored(volumes[0], {"black": 0, "white": 255, "stored_as": "uint8"}).copy(order="K")
        pred = MetaTensor(shown[None], meta=meta | {"affine": torch.from_numpy(affine)})
        return {**data, "pred": pred, "translations": scans}


class MaskArtefactsd(Transform):
    """For training: fill the borders and marks in `image`, and make `label` a map of its regions."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image, marks = data["image"], self.plan.domain(data["domain"]).marks
        volume = image.as_tensor()[0].numpy().copy()
        label = np.empty(volume.shape, dtype=np.uint8)
        for index, bscan in enumerate(volume):
            if not image.meta["is_oct"]:
                label[index] = body_regions(bscan)
                continue
            mask = artefacts(bscan, marks)
            volume[index] = filled(bscan, mask)
            label[index] = np.where(mask, ARTEFACT, regions(volume[index]))
        return {
            **data,
            **{key: MetaTensor(v[None], meta=image.meta) for key, v in (("image", volume), ("label", label))},
        }


class CommonHistogramd(Transform):
    """For training: the first half of the plan's histogram step, which needs each B-scan whole."""

    def __init__(self, plan: Plan) -> None:
        self.step = HistogramStep(plan)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        volume = np.stack([self.step.to_common(bscan) for bscan in image.as_tensor()[0].numpy()])
        return {**data, "image": MetaTensor(torch.from_numpy(volume)[None], meta=image.meta)}
