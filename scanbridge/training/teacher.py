"""A frozen copy of the network, and the target's scans with the labels that it gives them."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from torch import nn

from scanbridge.data.items import images_of
from scanbridge.inference.inferer import SlabInferer
from scanbridge.inference.predictors import RoutePredictor
from scanbridge.io.reading import read_image
from scanbridge.metrics.agreement import Overlaps, domain_score, overlaps_of
from scanbridge.planning.plan import Plan
from scanbridge.prediction import Hints, Prediction, Predictor
from scanbridge.sampling.cache import Volume, VolumeCache, describe_label
from scanbridge.training.pseudo_labels import Guess, brightness_ranges, pseudo_label


@dataclass(frozen=True)
class PseudoLabelled(Volume):
    pseudo_label: np.ndarray | None = None

    @property
    def label(self) -> np.ndarray | None:
        return self.pseudo_label


def patches_in(dataset: VolumeCache, plan: Plan, indices: Iterable[int]) -> float:
    return sum(math.prod(dataset.volume(index).shape) for index in indices) / math.prod(plan.geometry.labelled_patch)


def first_scans(dataset: VolumeCache, plan: Plan, indices: list[int], patches: float) -> list[int]:
    """As many as it takes to fill so many patches."""
    chosen: list[int] = []
    for index in indices:
        if patches <= 0:
            break
        chosen.append(index)
        patches -= patches_in(dataset, plan, [index])
    return chosen


def predicted(predictor: Predictor, dataset: VolumeCache, index: int, inferer: SlabInferer) -> Prediction:
    """On the grid of a cached volume. Our own routes take that volume, and any other model the scan itself."""
    volume, item = dataset.volume(index), dataset.data[index]
    grid = inferer.grid_of(volume.shape)
    if isinstance(predictor, RoutePredictor):
        return predictor.predict(replace(grid.scan, voxels=volume.image), Hints())
    scan = read_image(images_of(item), item.get("channel_names", ()), predictor.signature.channel_choice)
    prediction = predictor.predict(scan, Hints(item["image"]))
    return prediction.on(replace(grid, scan=prediction.grid.scan), volume.shape)


def judged_scans(dataset: VolumeCache, plan: Plan, patches: float) -> list[int]:
    return first_scans(dataset, plan, np.random.RandomState(0).permutation(len(dataset)).tolist(), patches)


def label_free_score(dataset: VolumeCache, inferer: SlabInferer, network: nn.Module, patches: float) -> float:
    """Of the source's route, on about so many patches' worth of scans."""
    plan, source = inferer.plan, RoutePredictor(inferer, network, 0)
    predictions = (predicted(source, dataset, index, inferer) for index in judged_scans(dataset, plan, patches))
    return domain_score([overlaps_of(prediction, plan.labels) for prediction in predictions], plan)


class Teacher:
    """Labels a target's scans for one round, and scores how well the network knew them, without any true label.

    Args:
        network_weight, margin: see `pseudo_label`.
    """

    def __init__(
        self, dataset: VolumeCache, inferer: SlabInferer, network: nn.Module, network_weight: float, margin: float
    ) -> None:
        self.dataset, self.inferer, self.plan = dataset, inferer, inferer.plan
        self.network_weight, self.margin = network_weight, margin
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self.seconds_a_patch = 0.0

    def along(self, route: int) -> Predictor:
        return RoutePredictor(self.inferer, self.network, route)

    def label(self, predictor: Predictor, round_number: int, patches: float) -> tuple[dict[int, Volume], float]:
        """The volumes by their index, and the label-free score from 0 to 1.

        Args:
            predictor: a route of the teacher's own, or any model with the same structures.
            patches: about how many patches' worth of scans to label.
        """
        started, (judged, further) = time.perf_counter(), self._chosen(round_number, patches)
        guesses, overlaps = {}, {}
        for index in judged + further:
            guesses[index], overlaps[index] = self._guess(predictor, index)
        ranges = brightness_ranges(list(guesses.values()), len(self.plan.labels))
        volumes: dict[int, Volume] = {}
        for index, guess in guesses.items():
            scan = self.dataset.volume(index)
            label = pseudo_label(guess, self.plan.labels, ranges, self.network_weight, self.margin)
            volumes[index] = PseudoLabelled(scan.image_file, scan.air, None, *describe_label(label.clip(min=0)), label)
        self.seconds_a_patch = (time.perf_counter() - started) / patches_in(self.dataset, self.plan, volumes)
        return volumes, domain_score([overlaps[index] for index in judged], self.plan)

    def seconds_for(self, patches: float) -> float:
        """How long `label` would take, judging by its last call."""
        return self.seconds_a_patch * patches_in(self.dataset, self.plan, chain(*self._chosen(0, patches)))

    def _chosen(self, round_number: int, patches: float) -> tuple[list[int], list[int]]:
        """The scans that every round is scored on and, where not all fit, as many more that are drawn anew."""
        order = np.random.RandomState(0).permutation(len(self.dataset)).tolist()
        judged = (
            order
            if len(first_scans(self.dataset, self.plan, order, patches)) == len(order)
            else first_scans(self.dataset, self.plan, order, patches / 2)
        )
        others = np.random.RandomState(round_number).permutation(order[len(judged) :]).tolist()
        return judged, first_scans(self.dataset, self.plan, others, patches / 2)

    def _guess(self, predictor: Predictor, index: int) -> tuple[Guess, Overlaps]:
        """From the mean of its opinions, which is better than any one of them."""
        prediction = predicted(predictor, self.dataset, index, self.inferer)
        mean = prediction.consensus(self.plan.classes)
        guess = Guess(np.array(self.dataset.volume(index).image), mean.mask(), replace(mean, values=mean.values.half()))
        return guess, overlaps_of(prediction, self.plan.labels)
