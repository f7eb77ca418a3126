"""Scoring one direction's translations beside the baselines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from retouch_mdt.metrics.boundaries import boundary_shift, retina_boundaries
from retouch_mdt.metrics.distances import (
    Figure,
    KernelDistance,
    bootstrap,
    domain_perceptual_distance,
    frechet_distance,
)
from retouch_mdt.metrics.perception import InceptionFeatures, Lpips

FEWEST_PATIENTS = 3  # with fewer, the bootstrap draws images


@dataclass(frozen=True)
class ImageSet:
    """Images' Inception features and patients. For a translation, `changes` has each image's LPIPS and two shifts."""

    features: np.ndarray
    patients: Sequence[str]
    changes: np.ndarray | None = None

    @property
    def groups(self) -> Sequence[str]:
        return (
            self.patients if len(set(self.patients)) >= FEWEST_PATIENTS else [str(n) for n in range(len(self.patients))]
        )


class Judge:
    """The networks that look at images, on one device."""

    def __init__(self, inception: InceptionFeatures, lpips: Lpips, device: torch.device) -> None:
        self.inception, self.lpips, self.device = inception.to(device), lpips.to(device), device

    def _tensor(self, image: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(image).float()[None, None].to(self.device)

    def features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        return torch.cat([self.inception(self._tensor(image)) for image in images]).cpu().double().numpy()

    def changes(self, source: np.ndarray, results: Sequence[np.ndarray]) -> np.ndarray:
        """For each result made from one source image: its LPIPS distance, and its inner and outer boundary's shift."""
        embedded, boundaries = self.lpips.embed(self._tensor(source)), retina_boundaries(source)
        distances = [self.lpips(embedded, self.lpips.embed(self._tensor(result))).item() for result in results]
        return np.column_stack([distances, [boundary_shift(boundaries, retina_boundaries(each)) for each in results]])


def score_against(images: ImageSet, real: ImageSet) -> dict[str, Figure]:
    """One row of the table."""
    kid = KernelDistance(images.features, real.features)

    def measure(rows: np.ndarray, columns: np.ndarray) -> dict[str, float]:
        figures = {"kid": kid(rows, columns), "fid": frechet_distance(images.features[rows], real.features[columns])}
        if images.changes is None:
            return figures
        distance = float(images.changes[rows, 0].mean())
        inner, outer = np.median(images.changes[rows, 1:], axis=0).tolist()
        figures |= {"lpips": distance, "lpips_similarity": 100 * (1 - distance)}
        figures["dpd"] = domain_perceptual_distance(figures["fid"], figures["lpips_similarity"])
        return figures | {"inner_shift": inner, "outer_shift": outer}

    return bootstrap(measure, images.groups, real.groups)
