"""The anatomy of a synthetic chest: which tissue lies at any point, in RAS millimetres around the heart."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise

import numpy as np
from scipy.spatial.transform import Rotation


class Tissue(IntEnum):
    AIR = 0
    FAT = 1
    MUSCLE = 2
    LUNG = 3
    BONE = 4
    LIVER = 5
    STOMACH = 6
    OTHER_ARTERY = 7  # the aortic arch and descending aorta, which MM-WHS leaves unlabelled
    MYOCARDIUM = 8
    LEFT_ATRIUM = 9
    LEFT_VENTRICLE = 10
    RIGHT_ATRIUM = 11
    RIGHT_VENTRICLE = 12
    ASCENDING_AORTA = 13
    PULMONARY_ARTERY = 14


def _ellipsoid(
    points: np.ndarray, centre: Sequence[float] | np.ndarray, radii: Sequence[float] | np.ndarray
) -> np.ndarray:
    """Below 1 inside."""
    scaled = (points - np.asarray(centre, np.float32)) / np.asarray(radii, np.float32)
    return np.einsum("ij,ij->i", scaled, scaled)  # type: ignore[no-any-return]


def _tube(points: np.ndarray, path: Sequence[Sequence[float]], radius: float) -> np.ndarray:
    inside = np.zeros(len(points), dtype=bool)
    for start, end in pairwise(np.array(path, dtype=np.float32)):
        along = np.clip((points - start) @ (end - start) / np.sum((end - start) ** 2), 0, 1)
        inside |= _ellipsoid(points - along[:, None] * (end - start), start, [radius] * 3) < 1
    return inside


def chest_tissues(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The tissue at each of `points` (n × 3) in one subject, whose size, pose and shapes come from `random`."""
    points = points.astype(np.float32)
    for _ in range(4):  # smooth waves, so that nothing is quite an ellipsoid
        wave = np.sin(points @ np.float32(random.normal(0, 0.025, 3)) + np.float32(random.uniform(0, 2 * np.pi)))
        points = points + wave[:, None] * np.float32(random.normal(0, 1.8, 3))
    tissues = _body(points / np.float32(random.uniform(0.92, 1.08, 3)), random)

    pose = Rotation.from_euler("xyz", random.uniform(-9, 9, 3), degrees=True).as_matrix() / random.uniform(0.9, 1.1)
    near = np.abs(points).max(axis=1) < 110
    tissues[near] = _heart(points[near] @ np.float32(pose), tissues[near], random)
    return tissues


def _body(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    tissues = np.full(len(points), Tissue.AIR, dtype=np.uint8)
    middle, height = (15, -15, 0), points[:, 2]
    fat = random.uniform(8, 20)
    tissues[_ellipsoid(points, middle, (145 + fat, 100 + fat, np.inf)) < 1] = Tissue.FAT
    wall = _ellipsoid(points, middle, (145, 100, np.inf))
    tissues[wall < 1] = Tissue.MUSCLE
    ribs = np.sin((height + 0.3 * points[:, 1]) * 2 * np.pi / 28) > 0.4
    tissues[(wall > 0.8) & (wall < 0.92) & ribs] = Tissue.BONE
    cavity = wall < 0.76
    tissues[cavity] = Tissue.FAT
    for tissue, centre, radii in (
        (Tissue.LUNG, (88, -20, 25), (58, 88, 120)),
        (Tissue.LUNG, (-62, -25, 25), (54, 84, 120)),
        (Tissue.LIVER, (60, -5, -125), (105, 85, 72)),
        (Tissue.STOMACH, (-55, -15, -120), (38, 45, 42)),
    ):
        tissues[cavity & (_ellipsoid(points, centre + random.normal(0, 4, 3), radii) < 1)] = tissue
    spine = _ellipsoid(points, (15, -82, 0), (19, 17, np.inf)) < 1
    tissues[spine] = np.where(np.sin(height[spine] * 2 * np.pi / 26) > 0.8, Tissue.MUSCLE, Tissue.BONE)
    tissues[_ellipsoid(points, (15, 76, 20), (15, 6, 90)) < 1] = Tissue.BONE
    tissues[(_ellipsoid(points, (-12, -62, 0), (11, 11, np.inf)) < 1) & (height < 75)] = Tissue.OTHER_ARTERY
    return tissues


def _heart(points: np.ndarray, tissues: np.ndarray, random: np.random.Generator) -> np.ndarray:
    # The ventricles' frame: its last axis runs from the apex, at the front lower left, to the base.
    long_axis = np.array([0.62, -0.5, 0.6])
    frame = np.float32(Rotation.align_vectors([long_axis], [[0, 0, 1]])[0].as_matrix())

    def chamber(centre: Sequence[float], radii: Sequence[float], wall: float) -> tuple[np.ndarray, ...]:
        """Its blood, the blood with its wall, and both with the fat around them."""
        local = (points - np.float32(centre + random.normal(0, 1.5, 3))) @ frame
        sizes = radii * random.uniform(0.88, 1.12, 3)
        return tuple(_ellipsoid(local, (0, 0, 0), sizes + margin) < 1 for margin in (0, wall, wall + 7))

    left_ventricle = chamber((-24, 14, -22), (22, 22, 38), wall=random.uniform(9, 13))
    others = {
        Tissue.RIGHT_VENTRICLE: chamber((10, 34, -22), (26, 24, 38), wall=3),
        Tissue.RIGHT_ATRIUM: chamber((44, 8, -2), (23, 23, 26), wall=2),
        Tissue.LEFT_ATRIUM: chamber((2, -24, 14), (28, 25, 21), wall=2),
    }
    for _, _, with_fat in (left_ventricle, *others.values()):
        tissues[with_fat] = Tissue.FAT
    for _, with_wall, _ in others.values():
        tissues[with_wall] = Tissue.MUSCLE
    for tissue, (blood, _, _) in others.items():
        tissues[blood] = tissue
    blood, with_wall, _ = left_ventricle
    tissues[with_wall & (tissues != Tissue.LEFT_ATRIUM)] = Tissue.MYOCARDIUM
    tissues[blood] = Tissue.LEFT_VENTRICLE

    trunk = _tube(points, [(-6, 40, 12), (-18, 24, 44), (-20, -6, 56)], random.uniform(10, 13))
    tissues[trunk & ~with_wall] = Tissue.PULMONARY_ARTERY
    radius = random.uniform(13, 17)
    tissues[_tube(points, [(20, 12, 66), (8, -18, 84), (-12, -60, 72)], radius - 3)] = Tissue.OTHER_ARTERY
    aorta = _tube(points, [(4, 10, 12), (20, 16, 36), (21, 14, 70)], radius) & (points[:, 2] < 62)
    tissues[aorta & ~blood] = Tissue.ASCENDING_AORTA
    return tissues
