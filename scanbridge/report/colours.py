"""Each structure's colour. It comes from the name, so that the liver looks the same in every model."""

from __future__ import annotations

import colorsys
import hashlib
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from PIL import ImageColor
from skimage.color import rgb2lab

from scanbridge.data.dataset import structure_key

# Common structures are placed by hand, so that those of one body part never have to give way to each other.
USUAL = {
    "#ff8c1a": ("liver", "left atrium", "optic disc", "label 4"),
    "#b266ff": ("spleen", "right ventricle", "label 5"),
    "#2ecc40": ("right kidney", "kidney", "myocardium", "SRF", "vessels", "vessel", "label 2"),
    "#2f8cff": ("left kidney", "right atrium", "PED", "vein", "optic cup", "label 3"),
    "#ff3030": ("aorta", "left ventricle", "IRF", "artery", "label 1"),
    "#ffe119": ("pancreas", "ascending aorta", "edema", "oedema", "label 6"),
    "#19e6e6": ("inferior vena cava", "pulmonary artery", "label 7"),
    "#ff33bb": ("tumour", "tumor", "lesion", "label 8"),
    "#ffb3c6": ("stomach", "prostate"),
    "#0f8a6a": ("gallbladder", "right lung"),
    "#a0522d": ("esophagus", "oesophagus", "heart"),
    "#d4ff9e": ("bladder", "left lung"),
}
USUAL_BY_KEY = {structure_key(name): colour for colour, names in USUAL.items() for name in names}
APART = 30  # distance in CIELAB at which two outlines are told apart at a glance
TRIES = 40


def structure_colours(names: Sequence[str]) -> dict[str, str]:
    """As `#rrggbb`. A structure gives up its own colour only if another of these has a very similar one."""
    keys = [structure_key(name) for name in names]
    chosen: dict[str, str] = {}
    for key in sorted(set(keys), key=lambda key: (key not in USUAL_BY_KEY, key)):  # whatever the channels' order
        taken = np.reshape([_lab(colour) for colour in chosen.values()], (-1, 3))
        room: dict[str, float] = {}
        for colour in _candidates(key):
            room[colour] = np.linalg.norm(taken - _lab(colour), axis=1).min(initial=APART)
            if room[colour] >= APART:
                break
        chosen[key] = max(room, key=room.__getitem__)
    return {name: chosen[key] for name, key in zip(names, keys, strict=True)}


def _candidates(key: str) -> Iterator[str]:
    """All are bright and saturated, since grey would vanish on a scan."""
    if key in USUAL_BY_KEY:
        yield USUAL_BY_KEY[key]
    for attempt in range(TRIES):
        hue, saturation, value = (byte / 255 for byte in hashlib.sha256(ascii((key, attempt)).encode()).digest()[:3])
        bands = colorsys.hsv_to_rgb(hue, 0.45 + 0.5 * saturation, 0.75 + 0.25 * value)
        yield "#" + bytes(round(255 * band) for band in bands).hex()


@cache
def _lab(colour: str) -> np.ndarray:
    return np.asarray(rgb2lab(np.array(ImageColor.getrgb(colour)) / 255))
