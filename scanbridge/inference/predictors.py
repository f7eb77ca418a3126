"""Our own networks as predictors."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from monai.networks import eval_mode
from torch import nn

from scanbridge.inference.inferer import SlabInferer
from scanbridge.inference.views import Network
from scanbridge.io.scan import Scan
from scanbridge.metrics.agreement import overlaps_of
from scanbridge.metrics.confidence import structure_confidence
from scanbridge.planning.plan import Plan
from scanbridge.portable.grid import PICTURE_SLACK
from scanbridge.prediction import Hints, Prediction
from scanbridge.transforms.load import as_tensor

CLEARLY_SURER = 0.02  # With less, the two masks are about as good.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NetworkPredictor:
    """A bundle's model. `preparation` brings a loaded scan to the plan's grid, and settles its domain."""

    preparation: Callable[[dict[str, Any]], dict[str, Any]]
    inferer: SlabInferer
    network: nn.Module

    @property
    def signature(self) -> Plan:
        return self.inferer.plan

    def predict(self, scan: Scan, hints: Hints) -> Prediction:
        """A picture of an unusual size is from another camera, or is a cut-out or a mosaic. Both are tried."""
        rescaled = self._predict(scan, hints)
        if (size := self._unusual_size(rescaled)) is None:
            return rescaled
        middle = _middle_of(scan, round(max(scan.shape) / size)) if size > 1 else scan  # a mosaic is judged by a part
        hints = replace(hints, domain=rescaled.domain)
        as_it_is = self._predict(middle, hints, keeps_scale=True)
        start = f"{hints.path.name}: is {size:.2g} times as wide as the model's pictures. It is segmented"
        if self._sureness(as_it_is) < self._sureness(rescaled) + CLEARLY_SURER:
            logger.info("%s rescaled by %.2g, as another camera's.", start, 1 / size)
            return rescaled
        logger.info("%s at its own scale, as a cut-out or a mosaic.", start)
        whole = as_it_is if middle is scan else self._predict(scan, hints, keeps_scale=True)
        return replace(whole, flags=rescaled.flags)  # which know whether the user forced that domain

    def _unusual_size(self, prediction: Prediction) -> float | None:
        """As a share of the usual side, if the grid rescales it and its domain's pictures had no such size."""
        usual, side = self.signature.geometry.picture_side, math.sqrt(math.prod(prediction.grid.full_shape[1:]))
        if usual is None or prediction.domain is None:
            return None
        known = [(usual, usual), self.signature.domain(prediction.domain).picture_sides or (usual, usual)]
        is_known = any(least / PICTURE_SLACK <= side <= most * PICTURE_SLACK for least, most in known)
        return None if is_known else side / usual

    def _sureness(self, prediction: Prediction) -> float:
        """Of what was found. Sizes do not count, since a cut-out holds less of a structure than usual."""
        labels = self.signature.labels
        found = structure_confidence(prediction.own_probabilities(len(labels) + 1), labels, prediction.grid.millilitres)
        return float(np.mean(found.confidence * overlaps_of(prediction, labels).agreement))

    def _predict(self, scan: Scan, hints: Hints, keeps_scale: bool = False) -> Prediction:
        item = {"image": as_tensor(scan, hints.path), "domain": hints.domain, "company": hints.company}
        image = self.preparation(item | {"keeps_scale": keeps_scale})["image"]
        with eval_mode(self.network):
            return self.inferer(image[None].to(_device_of(self.network)), self.network)[0]


@dataclass(frozen=True)
class RoutePredictor:
    """One route of a network, for volumes that are on the plan's grid already, as those in training's cache are.

    `second` is the network that gives a second opinion, if any is wanted.
    """

    inferer: SlabInferer
    network: nn.Module
    route: int
    second: Network | None = None

    @property
    def signature(self) -> Plan:
        return self.inferer.plan

    def predict(self, scan: Scan, hints: Hints) -> Prediction:
        volume = torch.from_numpy(np.array(scan.voxels)).to(_device_of(self.network))
        if self.second is None:
            return self.inferer.segment(volume, self.network, self.route)
        return self.inferer.opinions(volume, self.network, self.route, second=self.second)


def _middle_of(scan: Scan, side: int) -> Scan:
    box = (slice(max(0, (size - side) // 2), (size + side) // 2) for size in scan.shape)
    return replace(scan, voxels=scan.voxels[(slice(None), *box)])


def _device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device
