"""The papers' own figures, by table and by our row's name. They are shown only beside data in the same layout."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Columns = dict[str, float | None]

PNP_NOTE = (
    "Published: Dou et al., arXiv 1812.07907, on MM-WHS, with crops centred on the labels, all components kept, and "
    "the best of eight ratios on the test cases. Their cascade and U-Net are 3D networks of Payer et al. Their "
    "CT → MR row without adaptation repeats the MR → CT one, and is left out."
)
MDT_NOTE = (
    "Published: Song et al., arXiv 2203.06363, on RETOUCH. They do not name their five test cases a vendor, and their "
    "FID comes from another Inception network."
)


def _rows(columns: tuple[str, ...], rows: Mapping[str, Any]) -> dict[str, Columns]:
    return {name: {f"Published {c}": v for c, v in zip(columns, row, strict=False)} for name, row in rows.items()}


_DICE, _QUALITY = ("Dice", "ASD"), ("FID", "LPIPS", "DPD")
_BOTH = {"No adaptation": (13.2, None), "PnP-AdaNet": (63.9, 12.8)}
_RATIOS = [(63.9, 12.8), (61.8, 14.2), (62.3, 12.6), (63.8, 13.1), (56.0, 13.2), (55.9, 14.7), (56.5, 15.3)]

# Table I gives each structure's Dice, and these are their means.
_SUPERVISED = {"Cascade": (80.2, 90.8), "U-Net": (73.5, 90.5), "Dilated": (79.4, 86.0)}
PNP = {
    1: _rows(
        _DICE,
        {
            f"{name}, trained on {on}": (dice,)
            for name, pair in _SUPERVISED.items()
            for on, dice in zip(("mr", "ct"), pair, strict=True)
        }
        | _BOTH,
    ),
    2: _rows(
        _DICE,
        {f"Ratio {n / 10}": figures for n, figures in enumerate(_RATIOS, start=1)}
        | {"Feature critic alone": (59.6, 13.5), "Without RM4": (54.8, 13.4)}
        | {"Without RM6": (56.5, 14.4), "Without Conv10": (59.1, 15.0)},
    ),
    3: _rows(
        _DICE,
        _BOTH
        | {"DANN": (34.5, 11.9), "ADDA": (37.2, None), "CycleGAN": (57.6, 10.8), "Feature critic alone": (57.7, 27.1)},
    ),
    4: _rows(_DICE, {"PnP-AdaNet": (54.3, 8.9)}),
}

_AUGMENTED = {
    "U-Net": (74.01, 73.53, 73.84, 75.41, 76.35),
    "DeepLabV3+": (83.38, 84.72, 84.70, 84.13, 86.13),
    "HRNet": (84.95, 84.84, 83.58, 83.51, 86.25),
}
_MDT = {"MDT-Net": (56.23, 75.67, 80.56)}
MDT = {
    1: _rows(
        _QUALITY,
        _MDT
        | {"CycleGAN": (47.62, 62.72, 84.91), "StarGAN v2": (276.45, 43.48, 332.96)}
        | {"AdaIN": (126.51, 53.88, 172.62), "StyleBank": (129.47, 86.85, 142.62)},
    ),
    2: _rows(
        ("mean",),
        {"No adaptation": (63.4,), "CycleGAN": (58.7,), "AdaIN": (70.3,), "StyleBank": (77.8,), "MDT-Net": (79.1,)},
    ),
    3: _rows(
        ("mean",),
        {
            f"{network}, {name}": (dice,)
            for network, row in _AUGMENTED.items()
            for name, dice in zip(("real scans only", "CycleGAN", "AdaIN", "StyleBank", "MDT-Net"), row, strict=True)
        },
    ),
    4: _rows(
        _QUALITY,
        _MDT
        | {"No residual output": (60.95, 76.05, 84.90), "StyleBank's module": (125.46, 67.63, 157.83)}
        | {"VGG-19": (57.45, 74.98, 82.47)},
    ),
}
