"""CT-like and MR-like scans of the synthetic chest, written as raw MM-WHS."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from scanbridge.data.layouts import MMWHS_STRUCTURES
from scanbridge.phantoms import mark_as_phantom
from scanbridge.phantoms.heart import Tissue, chest_tissues

# Twelve numbers that include MM-WHS's usual four test cases of each modality.
SUBJECTS = (1001, 1002, 1003, 1004, 1005, 1006, 1007, 1008, 1009, 1014, 1018, 1019)
ORIENTATIONS = ("RAS", "LPS", "LAS", "RSP", "PIR", "LIP")

# Hounsfield units of an arterial-phase CT, and the signal of a bright-blood MR. Fat, bone and the right heart swap
# their contrast between the two, which is what defeats a network that has seen only one.
BRIGHTNESS = {
    Tissue.AIR: (-1000, 0),
    Tissue.FAT: (-100, 620),
    Tissue.MUSCLE: (50, 230),
    Tissue.LUNG: (-800, 40),
    Tissue.BONE: (500, 130),
    Tissue.LIVER: (75, 330),
    Tissue.STOMACH: (15, 520),
    Tissue.OTHER_ARTERY: (330, 800),
    Tissue.MYOCARDIUM: (95, 240),
    Tissue.LEFT_ATRIUM: (320, 800),
    Tissue.LEFT_VENTRICLE: (320, 820),
    Tissue.RIGHT_ATRIUM: (150, 780),
    Tissue.RIGHT_VENTRICLE: (160, 780),
    Tissue.ASCENDING_AORTA: (330, 800),
    Tissue.PULMONARY_ARTERY: (175, 780),
}
# In millimetres: the field of view, its middle relative to the heart, how far that varies, and the voxel size.
# As in MM-WHS, CT is close around the heart and MR sees the whole chest.
VIEWS = {"ct": ((180, 160, 165), (-2, 2, 4), 4, 2.0), "mr": ((320, 240, 280), (12, -12, 0), 14, 2.7)}


def heart_scan(modality: str, random: np.random.Generator, coarseness: float = 1.0) -> tuple[nib.Nifti1Image, ...]:
    """One subject's image and label, in a random orientation. `coarseness` multiplies the voxel size."""
    field, middle, aim, voxel = VIEWS[modality]
    spacing = coarseness * voxel * random.uniform(0.92, 1.08) * np.array([1, 1, random.uniform(1, 1.15)])
    shape = np.round(field * random.uniform(0.94, 1.06, 3) / spacing).astype(int)
    affine = nib.affines.from_matvec(np.diag(spacing), middle + random.normal(0, aim, 3) - spacing * (shape - 1) / 2)
    points = nib.affines.apply_affine(affine, np.indices(shape).reshape(3, -1).T)
    tissues = chest_tissues(points, random).reshape(shape)

    label_values = np.zeros(len(Tissue), dtype=np.int16)
    for structure in MMWHS_STRUCTURES:
        label_values[Tissue[structure.name.upper().replace(" ", "_")]] = structure.values[0]
    image = (_ct if modality == "ct" else _mr)(tissues, random).round().astype(np.int16)

    turn = nib.orientations.ornt_transform(
        nib.io_orientation(affine), nib.orientations.axcodes2ornt(random.choice(ORIENTATIONS))
    )
    return tuple(nib.Nifti1Image(voxels, affine).as_reoriented(turn) for voxels in (image, label_values[tissues]))


def _smooth_noise(shape: tuple[int, ...], cells: int, random: np.random.Generator) -> np.ndarray:
    return ndimage.zoom(random.normal(size=(cells,) * 3), np.array(shape) / cells, order=1)  # type: ignore[no-any-return]


def _ct(tissues: np.ndarray, random: np.random.Generator) -> np.ndarray:
    units = np.array([BRIGHTNESS[tissue][0] for tissue in Tissue], dtype=float)
    enhanced = (units > 100) & (units < 400)
    units[enhanced] *= random.uniform(0.85, 1.2)  # the contrast agent's dose and timing
    clean = ndimage.gaussian_filter(units[tissues], 0.6) + 8 * _smooth_noise(tissues.shape, 12, random)
    return clean + random.normal(0, random.uniform(12, 22), tissues.shape)  # type: ignore[no-any-return]


def _mr(tissues: np.ndarray, random: np.random.Generator) -> np.ndarray:
    signal = np.array([BRIGHTNESS[tissue][1] for tissue in Tissue]) * random.uniform(0.94, 1.06, len(Tissue))
    coil = np.exp(0.15 * _smooth_noise(tissues.shape, 3, random) + 0.05 * _smooth_noise(tissues.shape, 20, random))
    clean = ndimage.gaussian_filter(signal[tissues], 0.6) * coil
    real, imaginary = random.normal(0, random.uniform(18, 32), (2, *tissues.shape))
    return np.hypot(clean + real, imaginary) * random.uniform(0.5, 2)  # type: ignore[no-any-return]


def write_heart_dataset(
    folder: Path, subjects: Iterable[int] = SUBJECTS, seed: int = 0, coarseness: float = 1.0
) -> Path:
    """Write `ct_train` and `mr_train`. The two share their case numbers, but no subject."""
    for index, modality in enumerate(VIEWS):
        part = folder / f"{modality}_train"
        part.mkdir(parents=True)
        mark_as_phantom(part)
        for number in subjects:
            pair = heart_scan(modality, np.random.default_rng([seed, index, number]), coarseness)
            for kind, scan in zip(("image", "label"), pair, strict=True):
                nib.save(scan, part / f"{modality}_train_{number}_{kind}.nii.gz")
    mark_as_phantom(folder)
    return folder
