"""The authors' preprocessed release of MM-WHS, as two Decathlon folders.

It has one TFRecord file for each training slab, and the test volumes as NIfTI.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
from tfrecord.reader import tfrecord_loader

from scanbridge.common.errors import UserError, reading
from scanbridge.common.files import atomic_folder, write_json
from scanbridge.data.dataset import Structure
from scanbridge.data.labels.table import write_label_table
from scanbridge.io.reading import read_scan

NAMES = ("myocardium", "left atrium", "left ventricle", "ascending aorta")
SHAPE = (256, 256, 3)
CPU_PATCH = 96
SPACING = (2.0, 2.0, 6.0)  # the release has none. This has every stage slice it as stored, and none take it for OCT.
NOTE = (
    "The data is the authors' preprocessed release. Its MR test subjects are also among its MR training records. It is "
    "cropped already, so the cascade has nothing to cut, and each training slab is z-scored on its own."
)


class Converted(NamedTuple):
    folders: list[Path]
    plan: Path


def convert(data: Sequence[str], out: Path, preset: str) -> Converted | None:
    """None unless `data` is one folder with records in it."""
    root = Path(data[0]).expanduser()
    if len(data) != 1 or not any(root.rglob("*.tfrecords")):
        return None
    for modality in ("mr", "ct"):
        if not (out / modality).exists():
            with atomic_folder(out / modality) as folder:
                _write(root, modality, folder)
    # The slabs are cut and cropped already. What they show of a structure says nothing of its pieces.
    pixel = SPACING[0] * (SHAPE[0] / CPU_PATCH if preset == "cpu" else 1)
    geometry = {"plane": "axial", "spacing": [SPACING[2], pixel, pixel], "field": None}
    write_json(
        out / "plan.json",
        {"geometry": geometry, "labels": [{"name": n, "anatomy": {"one_piece": True}} for n in NAMES]},
    )
    return Converted([out / "mr", out / "ct"], out / "plan.json")


def _write(root: Path, modality: str, folder: Path) -> None:
    write_label_table(folder, [Structure(name, (value,)) for value, name in enumerate(NAMES, start=1)])
    for part, cases in (("Tr", _slabs(root, modality)), ("Ts", _volumes(root, modality))):
        for kind in ("images", "labels"):
            (folder / f"{kind}{part}").mkdir()
        for name, image, label in cases:
            known = np.where(label <= len(NAMES), label, 0).astype(np.uint8)  # an undocumented 5 is background
            for kind, voxels in (("images", image.astype(np.float32)), ("labels", known)):
                nib.save(nib.Nifti1Image(voxels, np.diag([*SPACING, 1])), folder / f"{kind}{part}" / f"{name}.nii.gz")
        if not any((folder / f"images{part}").iterdir()):
            wanted = f"{modality}_train*.tfrecords" if part == "Tr" else f"image_{modality}_1003.nii.gz"
            raise UserError(f"{root}: holds no file like {wanted}. Give the whole release.")


def _slabs(root: Path, modality: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for file in sorted(root.rglob("[!.]*.tfrecords")):
        if f"{modality}_train" in f"{file.parent.name}/{file.name}":
            with reading(file, (Exception,)):  # the library has no error class of its own
                (record,) = tfrecord_loader(str(file), None, {"data_vol": "byte", "label_vol": "byte"})
                image, label = (np.frombuffer(record[key], "<f4").reshape(SHAPE) for key in ("data_vol", "label_vol"))
            if image.min() < image.max():
                yield file.stem, image, np.repeat(label[..., 1:2], SHAPE[2], axis=2)  # only the middle label counts


def _volumes(root: Path, modality: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """They match the records only after a flip of both axes in the slice."""
    for file in sorted(root.rglob(f"image_{modality}_*.nii*")):
        image, label = (read_scan(path).volume[::-1, ::-1] for path in (file, file.with_name(f"gth{file.name[5:]}")))
        yield re.sub(r"^image_|\.nii.*", "", file.name), image, label
