"""The translator's MONAI transforms. An `image` here is indexed (channel, B-scan, row, column)."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from retouch_mdt.artefacts import artefacts, filled
from retouch_mdt.bscans import ARTEFACT, body_regions, regions, scaled_to_unit
from retouch_mdt.histograms import HistogramStep
from retouch_mdt.retina import are_oct, require_oct
from retouch_mdt.vendors import Evidence, likely_vendor, weigh
from scanbridge.common.errors import UserError
from scanbridge.io.hounsfield import require_hounsfield
from scanbridge.io.scan import Scan
from scanbridge.planning.appearance import Look, nearest
from scanbridge.planning.contract import turn_into
from scanbridge.planning.modality import of_modality
from scanbridge.planning.plan import DomainPlan, Plan
from scanbridge.transforms import LoadScand, OrientToPland

logger = logging.getLogger(__name__)


class ScaleToUnitd(Transform):
    """Scale `image` from its black and white to 0 and 1, and note those in its metadata. Without a plan it is 2D.

    How a CT or MR is scaled depends on its domain, so it stays under `unscaled` until `RouteTranslationd` knows that.
    """

    def __init__(self, plan: Plan | None = None) -> None:
        self.is_2d = plan is None or plan.geometry.dimensions == 2
        self.domains = {domain.name: domain for domain in plan.domains} if plan else {}

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        if self.is_2d:
            return {**data, "image": _scaled(image, is_2d=True)}
        domain = self.domains.get(str(data.get("domain")))
        return {**data, "image": _scaled(image, is_2d=False, domain=domain), "unscaled": image}


def _scaled(image: MetaTensor, is_2d: bool, domain: DomainPlan | None = None) -> MetaTensor:
    voxels, meta, hounsfield = image.numpy()[0], image.meta, False
    if domain and domain.hounsfield:
        require_hounsfield(voxels, meta.get("modality"), meta["filename_or_obj"], domain.name)
        hounsfield = True
    scaled, black, white = scaled_to_unit(voxels, np.dtype(meta["stored_as"]), is_2d, hounsfield)
    return MetaTensor(torch.from_numpy(scaled)[None], meta=meta | {"black": black, "white": white, "is_2d": is_2d})


class RouteTranslationd(Transform):
    """Settle which domain `image` comes from and which `targets` it goes to, and note both for the inferer.

    Args:
        domain: the source, unless the item names it. Without either it is recognised.
        to: the targets, unless the item names them. By default they are all but the source itself.
    """

    def __init__(self, plan: Plan, domain: str | None = None, to: Sequence[str] | str | None = None) -> None:
        self.plan, self.domain = plan, domain
        self.oct_only = plan.oct and are_oct(plan.domains)
        self._evidence: dict[Path, Evidence | None] = {}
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
        if self.oct_only and not data.get("trained_on"):
            require_oct(image.numpy()[0], image.meta.get("modality"), path, named=name is not None)
        source = plan.domain(name) if name else self._recognise(data)
        data = dict(data)
        if "unscaled" in data:
            image = data["image"] = _scaled(data.pop("unscaled"), is_2d=False, domain=source)
        if source not in plan.sources:
            raise UserError(f"{path}: is {source.name!r}, which the model only translates to. Give it another's scans.")
        wanted = self._targets(data.get("to")) or self.to or plan.domains
        targets = [domain for domain in wanted if domain.route and domain != source]
        if not targets:
            raise UserError(f"{path}: is {source.name!r} already. Choose another --to, or correct it with --domain.")
        image.meta |= {"source": plan.domains.index(source), "routes": [target.route for target in targets]}
        return {**data, "domain": source.name, "recognised": name is None, "targets": [t.name for t in targets]}

    def _recognise(self, data: Mapping[str, Any]) -> DomainPlan:
        meta, domains = data["image"].meta, self.plan.domains
        path = meta["filename_or_obj"]
        if not meta["is_2d"]:
            look = Look.of(data["unscaled"].numpy()[0], meta.get("modality"))
            alike = of_modality(look, domains, path)
            sources = [domain for domain in alike if domain.role == "source"]  # only those can be translated
            return nearest([look.soft_tissue], sources or alike)
        evidence = weigh(data["image"].numpy()[0], domains)
        if evidence.clear:
            return self.plan.domain(evidence.clear)
        neighbours = [self._evidence_of(neighbour) for neighbour in data.get("neighbours", ())]
        if name := likely_vendor(evidence, [each for each in neighbours if each]):
            logger.warning(
                "warning: %s: its look leaves some doubt, and it is taken as %s. Check that it is one.", path, name
            )
            return self.plan.domain(name)
        names = ", ".join(domain.name for domain in domains)
        raise UserError(
            f"{path}: does not clearly look like one of the model's domains ({names}). "
            "If it is one, name it with --domain."
        )

    def _evidence_of(self, path: Path) -> Evidence | None:
        """None for a file that will be refused when its own turn comes."""
        if path not in self._evidence:
            self._evidence[path] = None
            with suppress(UserError):
                image = _scaled(
                    OrientToPland(self.plan)(LoadScand(plan=self.plan)({"image": path}))["image"], is_2d=True
                )
                if self.oct_only:
                    require_oct(image.numpy()[0], image.meta.get("modality"), path)
                self._evidence[path] = weigh(image.numpy()[0], self.plan.domains)
        return self._evidence[path]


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

    def scale(self, target: str, meta: Mapping[str, Any]) -> Mapping[str, Any]:
        """The `black`, `white` and `stored_as` of a translation."""
        black, white = self.plan.domain(target).scalings[0].window or (0, 1000)
        return meta if meta["is_2d"] else {"black": black, "white": white, "stored_as": "int16"}

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        meta, volumes = data["image"].meta, np.asarray(data["pred"].cpu())
        affine = np.array(meta["original_affine"])
        back = turn_into(self.geometry.plane, affine, back=True)

        def restored(volume: np.ndarray, scale: Mapping[str, Any]) -> np.ndarray:
            return np.asarray(nib.orientations.apply_orientation(stored_values(volume, scale), back))

        scans = {
            target: Scan.of_volume(restored(volume, self.scale(target, meta)), affine)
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
            if not image.meta["is_2d"]:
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
