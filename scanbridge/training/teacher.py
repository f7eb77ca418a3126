"""A frozen copy of the network, and the target's scans with the labels that it gives them."""

from __future__ import annotations

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from scanbridge.inference.inferer import SlabInferer
from scanbridge.sampling.cache import Volume, VolumeCache, describe_label
from scanbridge.training.losses import UNSURE
from scanbridge.training.pseudo_labels import Guess, brightness_ranges, pseudo_label

# Of this many slices' scans, so that a round costs the same however many cases there are.
JUDGED_SLICES = 1000  # labelled in every round, which makes the rounds' scores comparable
FURTHER_SLICES = 1000  # drawn anew for each round
# How many times larger or smaller than in the source a structure may be, before that counts against a round.
SIZE_SLACK = 1.3


@dataclass(frozen=True)
class PseudoLabelled(Volume):
    pseudo_label: np.ndarray | None = None

    @property
    def label(self) -> np.ndarray | None:
        return self.pseudo_label


class Teacher:
    """Labels a target's scans for one round, and scores how well the network knew them, without any true label.

    Args:
        network_weight, margin: see `pseudo_label`.
        anchor: the share of the source's route in the teacher's logits. It never saw a pseudo-label, so it holds back
            a structure that would otherwise creep into surroundings of its own brightness, round after round.
    """

    def __init__(
        self,
        dataset: VolumeCache,
        inferer: SlabInferer,
        network: nn.Module,
        route: int,
        network_weight: float,
        margin: float,
        anchor: float,
    ) -> None:
        self.dataset, self.inferer, self.route, self.network_weight, self.margin = (
            dataset,
            inferer,
            route,
            network_weight,
            margin,
        )
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self.plan, self.anchor = inferer.plan, anchor

    def label(self, round_number: int) -> tuple[dict[int, Volume], float]:
        """This round's volumes by their index, and the label-free score from 0 to 1."""
        order = np.random.RandomState(0).permutation(len(self.dataset)).tolist()
        judged = self._first(order, JUDGED_SLICES)
        others = np.random.RandomState(round_number).permutation(order[len(judged) :]).tolist()
        guesses = {index: self._guess(index) for index in judged + self._first(others, FURTHER_SLICES)}
        ranges = brightness_ranges([guesses[index] for index in judged], len(self.plan.labels))
        labels = {
            i: pseudo_label(g, self.plan.labels, ranges, self.network_weight, self.margin) for i, g in guesses.items()
        }
        volumes: dict[int, Volume] = {}
        for index, label in labels.items():
            scan = self.dataset.volume(index)
            volumes[index] = PseudoLabelled(scan.image_file, scan.air, None, *describe_label(label.clip(min=0)), label)
        return volumes, self._score([(guesses[index].mask, labels[index]) for index in judged])

    def _first(self, indices: list[int], slices: int) -> list[int]:
        chosen: list[int] = []
        for index in indices:
            if slices <= 0:
                break
            chosen.append(index)
            slices -= self.dataset.volume(index).shape[0]
        return chosen

    def _guess(self, index: int) -> Guess:
        image = np.array(self.dataset.volume(index).image)
        device = next(self.network.parameters()).device
        probabilities = self.inferer.segment(torch.from_numpy(image).to(device), self._logits, self.route)
        return Guess(image, probabilities.max(dim=0).indices.byte().cpu().numpy(), probabilities.half().cpu().numpy())

    def _logits(self, slabs: torch.Tensor, route: int) -> torch.Tensor:
        return torch.lerp(self.network(slabs, route), self.network(slabs, 0), self.anchor)

    def _score(self, pairs: list[tuple[np.ndarray, np.ndarray]]) -> float:
        """How little the masks had to be corrected, times how usual their sizes are. Drift lowers one or the other."""
        millilitres, scores = np.prod(self.plan.geometry.spacing) / 1000, []
        for channel, structure in enumerate(self.plan.labels, start=1):
            counts = np.zeros((len(pairs), 3))
            for row, (mask, label) in zip(counts, pairs, strict=True):
                guessed, corrected = mask == channel, label == channel
                row[:] = (guessed & (corrected | (label == UNSURE))).sum(), guessed.sum(), (corrected & ~guessed).sum()
            if not structure.one_piece:  # such as fluid, of which a scan may have any amount, or none
                counts = counts.sum(axis=0, keepdims=True)
            kept, size, added = counts.T
            dice = np.mean(2 * kept / np.maximum(kept + size + added, 1))
            ratio = max(np.median(size) * millilitres / structure.volume, 1e-6)
            scores.append(dice * (min(1, SIZE_SLACK * min(ratio, 1 / ratio)) if structure.one_piece else 1))
        return float(np.mean(scores))
