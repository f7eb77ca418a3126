"""The target's scans with the labels that a model gives them, and how well a model knows those scans."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from scanbridge.data.items import images_of
from scanbridge.inference.inferer import SlabInferer
from scanbridge.inference.predictors import RoutePredictor
from scanbridge.io.reading import read_image
from scanbridge.metrics.agreement import Overlaps, overlaps_of
from scanbridge.prediction import Hints, Prediction, Predictor, Probabilities
from scanbridge.sampling.cache import Volume, VolumeCache, describe_label
from scanbridge.training.pseudo_labels import Guess, brightness_ranges, pseudo_label
from scanbridge.training.sizes import size_biases, with_biases


@dataclass(frozen=True)
class PseudoLabelled(Volume):
    pseudo_label: np.ndarray | None = None

    @property
    def label(self) -> np.ndarray | None:
        return self.pseudo_label


class Teacher:
    """Works on as many of the target's scans as it takes to fill `patches` training patches. It reads no true label.

    Args:
        network_weight, margin: see `pseudo_label`.
        keeps_sizes: whether to correct a structure that is drawn too large or too small in the whole domain.
    """

    def __init__(
        self, dataset: VolumeCache, inferer: SlabInferer, network_weight: float, margin: float, keeps_sizes: bool
    ) -> None:
        self.dataset, self.inferer, self.plan = dataset, inferer, inferer.plan
        self.network_weight, self.margin, self.keeps_sizes = network_weight, margin, keeps_sizes
        self.seconds_a_patch = 0.0

    def label(self, predictor: Predictor, round_number: int, patches: float) -> dict[int, Volume]:
        """The volumes by their index. Each round draws its own. `predictor` is any model with the same structures."""
        started, labels = time.perf_counter(), self.plan.labels
        scans = {index: self._probabilities(predictor, index) for index in self._drawn(round_number, patches)}
        if self.keeps_sizes:
            biases = size_biases(list(scans.values()), labels, math.prod(self.plan.geometry.spacing) / 1000)
            scans = {index: with_biases(scan, biases) for index, scan in scans.items()}
        guesses = {i: Guess(np.array(self.dataset.volume(i).image), scan.mask(), scan) for i, scan in scans.items()}
        ranges = brightness_ranges(list(guesses.values()), len(labels))
        volumes: dict[int, Volume] = {}
        for index, guess in guesses.items():
            scan = self.dataset.volume(index)
            label = pseudo_label(guess, labels, ranges, self.network_weight, self.margin)
            volumes[index] = PseudoLabelled(scan.image_file, scan.air, None, *describe_label(label.clip(min=0)), label)
        self.seconds_a_patch = (time.perf_counter() - started) / self._patches_in(volumes)
        return volumes

    def overlaps(self, predictor: Predictor, patches: float) -> list[Overlaps]:
        """Of a model's masks with its second opinions. Every model is asked about the same scans."""
        return [overlaps_of(self._predicted(predictor, index), self.plan.labels) for index in self._drawn(0, patches)]

    def seconds_for(self, patches: float) -> float:
        """How long `label` would take, judging by its last call."""
        return self.seconds_a_patch * self._patches_in(self._drawn(0, patches))

    def _drawn(self, round_number: int, patches: float) -> list[int]:
        drawn: list[int] = []
        for index in np.random.RandomState(round_number).permutation(len(self.dataset)).tolist():
            drawn.append(index)
            if (patches := patches - self._patches_in([index])) <= 0:
                break
        return drawn

    def _patches_in(self, indices: Iterable[int]) -> float:
        voxels = sum(math.prod(self.dataset.volume(index).shape) for index in indices)
        return voxels / math.prod(self.plan.geometry.labelled_patch)

    def _probabilities(self, predictor: Predictor, index: int) -> Probabilities:
        """The mean of its opinions. Where they contradict each other, that is too unsure to become a label."""
        mean = self._predicted(predictor, index).consensus(self.plan.classes)
        return replace(mean, values=mean.values.half())

    def _predicted(self, predictor: Predictor, index: int) -> Prediction:
        """On the grid of a cached volume. Our own routes take that volume, and any other model the scan itself."""
        volume, item = self.dataset.volume(index), self.dataset.data[index]
        grid = self.inferer.grid_of(volume.shape)
        if isinstance(predictor, RoutePredictor):
            return predictor.predict(replace(grid.scan, voxels=volume.image), Hints())
        scan = read_image(images_of(item), item.get("channel_names", ()), predictor.signature.channel_choice)
        prediction = predictor.predict(scan, Hints(item["image"]))
        return prediction.on(replace(grid, scan=prediction.grid.scan), volume.shape)
