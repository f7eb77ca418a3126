"""A synthetic macula: how strongly each point reflects, and which fluid it holds.

Positions are in millimetres: 6 across the B-scans, 2 deep and 6 along them.
"""

from __future__ import annotations

import numpy as np

SIZE = (6.0, 2.0, 6.0)
IRF, SRF, PED = 1, 2, 3

# From the surface down: thickness in millimetres, reflectance, and whether the layer thins away at the fovea.
LAYERS = (
    (0.04, 0.85, True),  # nerve fibres
    (0.09, 0.50, True),  # ganglion cells and inner plexiform layer
    (0.05, 0.28, True),  # inner nuclear layer
    (0.04, 0.52, True),  # outer plexiform layer
    (0.11, 0.22, False),  # outer nuclear layer
    (0.04, 0.75, False),  # photoreceptor segments
    (0.05, 1.00, False),  # pigment epithelium
)
VITREOUS, CHOROID = 0.02, 0.45
FLUID_REFLECTANCE = {IRF: 0.05, SRF: 0.04, PED: 0.16}


def macula(shape: tuple[int, int, int], random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One eye's reflectance and fluid labels, indexed B-scan, depth, width. As in RETOUCH, most lack a fluid."""
    across, depth, along = np.ix_(
        *((np.arange(count) + 0.5) * size / count for count, size in zip(shape, SIZE, strict=True))
    )
    across, along = across - SIZE[0] / 2, along - SIZE[2] / 2

    def radius(scatter: float, width: float) -> np.ndarray:
        """Squared distance from a random place near the fovea, in units of `width`."""
        row, column = random.normal(0, scatter, 2)
        return np.asarray(((across - row) ** 2 + (along - column) ** 2) / width**2)

    def dome(present: bool, height: tuple[float, float], width: tuple[float, float]) -> np.ndarray:
        return np.asarray(present * random.uniform(*height) * np.maximum(0, 1 - radius(0.7, random.uniform(*width))))

    has = random.random(3) < 0.7
    has[random.integers(3)] = True
    tilt, bowl = random.normal(0, 0.03, 2), random.uniform(0, 0.025)
    membrane = random.uniform(1.15, 1.4) + tilt[0] * across + tilt[1] * along - bowl * (across**2 + along**2)
    pit = 1 - 0.9 * np.exp(-radius(0.15, 0.6))
    swelling = dome(has[0], (0.15, 0.28), (1.5, 2.2))
    lifts = {
        len(LAYERS) - 1: (PED, dome(has[2], (0.14, 0.28), (0.8, 1.4))),
        len(LAYERS) - 2: (SRF, dome(has[1], (0.1, 0.2), (1.0, 1.7))),
    }

    vessels = 1 + 0.35 * np.sin(9 * along + 6 * np.sin(2 * across) + random.uniform(0, 6)) * np.sin(
        40 * (depth - membrane)
    )
    reflectance = np.where(depth > membrane, CHOROID * vessels * np.exp(-np.abs(depth - membrane) / 0.25), VITREOUS)
    fluid = np.zeros(shape, dtype=np.uint8)
    floor, scale = membrane, random.uniform(0.9, 1.15)
    for index, (thickness, value, thins) in reversed(list(enumerate(LAYERS))):  # stacked from the membrane up
        if index in lifts:
            kind, height = lifts[index]
            fluid[(depth <= floor) & (depth > floor - height)] = kind
            floor = floor - height
        top = floor - scale * thickness * (pit if thins else 1) - swelling * (index == 4)
        reflectance[(depth <= floor) & (depth > top)] = value * random.uniform(0.92, 1.08)
        if index == 4:
            fluid[_cysts(np.broadcast_to(swelling, shape), (depth - top) / (floor - top), along, across, random)] = IRF
        floor = top
    for kind, value in FLUID_REFLECTANCE.items():
        reflectance[fluid == kind] = value

    for _ in range(random.integers(4, 8)):  # vessels near the surface shade all beneath them
        course = random.uniform(-2.8, 2.8) + 0.3 * np.sin(across + random.uniform(0, 6))
        reflectance *= 1 - 0.55 * np.exp(-(((along - course) / 0.05) ** 2)) * (depth > floor + 0.06)
    return reflectance, fluid


def _cysts(
    swelling: np.ndarray, level: np.ndarray, along: np.ndarray, across: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """A row of round pockets with walls between them, inside a swollen layer. `level` runs from 0 to 1 through it."""
    phase = 2 * np.pi * along / random.uniform(0.45, 0.7) + 2 * np.sin(1.7 * across) + random.uniform(0, 6)
    sideways = (phase / (2 * np.pi)) % 1 - 0.5
    return np.asarray(((level - 0.45) / 0.38) ** 2 + (sideways / 0.42) ** 2 < np.minimum(1, swelling / 0.12) - 0.15)
