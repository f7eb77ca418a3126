"""Translating whole scans, slice by slice."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from torch.nn import functional as F

from retouch_mdt.artefacts import Mark, artefacts, filled, saturated_border
from retouch_mdt.histograms import HistogramStep
from retouch_mdt.translator import Translator
from scanbridge.planning.plan import Plan
from scanbridge.transforms.resample import planned_size


class TranslationInferer(Inferer):
    """One channel for each of the `routes` in the input's metadata, on the input's own grid.

    The network works on the plan's grid. Only its change is resampled back, so finer detail is kept. In OCT, saturated
    borders stay as they are, and the strokes of burned-in marks are filled from beside them.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.histograms = plan, HistogramStep(plan)

    def __call__(self, inputs: Any, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        routes, marks = inputs.meta["routes"], self.plan.domains[inputs.meta["source"]].marks
        size = planned_size(inputs, self.plan.geometry)[1:]
        volumes = inputs.as_tensor()[:, 0].cpu().numpy()
        result = torch.empty(len(volumes), len(routes), *volumes.shape[1:])
        for sample, volume in enumerate(volumes):
            for index, bscan in enumerate(volume):
                result[sample, :, index] = self._translate(bscan, network, routes, marks, size, inputs.device)
        return result

    @torch.no_grad()
    def _translate(
        self,
        bscan: np.ndarray,
        network: Translator,
        routes: Sequence[int],
        marks: Sequence[Mark],
        size: Sequence[int],
        device: torch.device,
    ) -> torch.Tensor:
        is_2d = self.plan.geometry.dimensions == 2
        clean = torch.from_numpy(filled(bscan, artefacts(bscan, marks)) if is_2d else bscan)[None, None]
        planned = F.interpolate(clean, size, mode="bilinear", antialias=True)
        image = torch.from_numpy(self.histograms.to_common(planned.numpy())).to(device)

        starts = {route: self.histograms.to_target(image, route) for route in routes}
        # Seeded by the B-scan, so that its speckle is repeatable, yet differs from every other's.
        generators = {route: torch.Generator().manual_seed(zlib.crc32(bscan.tobytes()) + route) for route in routes}
        translations = network.translate(image, starts, generators)

        change = F.interpolate(torch.cat(translations).cpu() - planned, bscan.shape, mode="bicubic")
        result = (clean + change)[:, 0].clamp(0, 1)
        return (
            torch.where(torch.from_numpy(saturated_border(bscan)), torch.from_numpy(bscan), result) if is_2d else result
        )
