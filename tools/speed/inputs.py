"""Large and awkward inputs, made from the real scans."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from PIL import Image
from pydicom.uid import generate_uid
from skimage.transform import resize

from scanbridge.common.files import read_json, write_json

PARTS = ("imagesTr", "labelsTr")
LARGE = (512, 512, 363)


def one_ct(data: Path, folder: Path, is_large: bool) -> Path:
    """A folder with one test case as 16-bit NIfTI, which is how a scanner's export stores it."""
    name = min((data / "imagesTs").glob("*.nii.gz")).name
    for part, order, kind in zip(PARTS, (1, 0), (np.int16, np.uint8), strict=True):
        image = nib.Nifti1Image.from_filename(data / part.replace("Tr", "Ts") / name)
        shape = LARGE if is_large else image.shape
        voxels, zoom = resize(image.get_fdata(dtype=np.float32), shape, order).round(), np.divide(image.shape, shape)
        affine = image.affine @ nib.affines.from_matvec(np.diag(zoom), (zoom - 1) / 2)
        (folder / part).mkdir(parents=True)
        nib.save(nib.Nifti1Image(voxels.astype(kind), affine), folder / part / "a.nii.gz")
    labels = json.loads((data / "dataset.json").read_bytes())["labels"]
    (folder / "dataset.json").write_text(json.dumps({"labels": labels}))
    return folder


def oct_volume(pictures: Path, path: Path, bscans: int) -> Path:
    """Real B-scans stacked at the size of RETOUCH's Cirrus volumes."""
    files = sorted(pictures.iterdir())
    stack = [
        np.array(Image.open(files[index % len(files)]).convert("L").resize((512, 1024))) for index in range(bscans)
    ]
    image = sitk.GetImageFromArray(np.stack(stack))
    image.SetSpacing((0.0117, 0.00196, 0.047))
    sitk.WriteImage(image, str(path))
    return path


def many_cases(data: Path, folder: Path, times: int) -> Path:
    """Each training case `times` times. Their voxels differ a little, so that no two share a cache entry."""
    for part in ("imagesTr", "labelsTr"):
        (folder / part).mkdir(parents=True)
    for scan in sorted((data / "imagesTr").glob("*.nii.gz")):
        image = nib.Nifti1Image.from_filename(scan)
        for copy in range(times):
            name = f"copy{copy}_{scan.name}"
            nib.save(
                nib.Nifti1Image(image.get_fdata(dtype=np.float32) + copy, image.affine), folder / "imagesTr" / name
            )
            shutil.copyfile(data / "labelsTr" / scan.name, folder / "labelsTr" / name)
    for part in ("imagesTs", "labelsTs"):
        shutil.copytree(data / part, folder / part, copy_function=shutil.copyfile)
    shutil.copyfile(data / "dataset.json", folder / "dataset.json")
    return folder


def as_dicom(scan: Path, folder: Path) -> Path:
    """An uncompressed CT series, with a file for each slice."""
    volume, writer = sitk.ReadImage(scan), sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    directions = np.reshape(volume.GetDirection(), (3, 3)).T[:2].ravel()
    shared = {"0008|0060": "CT", "0020|000d": generate_uid(), "0020|000e": generate_uid()}
    folder.mkdir()
    for index in range(volume.GetDepth()):
        places = {"0020|0037": directions, "0020|0032": volume.TransformIndexToPhysicalPoint((0, 0, index))}
        plane = volume[:, :, index]
        tags = shared | {tag: "\\".join(f"{value:.6f}" for value in values) for tag, values in places.items()}
        for tag, text in (tags | {"0020|0013": str(index + 1)}).items():
            plane.SetMetaData(tag, text)
        writer.SetFileName(str(folder / f"{index}.dcm"))
        writer.Execute(plane)
    return folder


def alone(scan: Path, folder: Path) -> Path:
    folder.mkdir()
    return Path(shutil.copyfile(scan, folder / scan.name))


def turn_and_cut(lge: Path, folder: Path) -> None:
    """The voxels are turned by 180° under their header, and cut so that the heart is off centre."""
    for file in lge.glob("*T[rs]/*.nii.gz"):
        scan: Any = nib.load(file)
        voxels, copy = np.asarray(scan.dataobj)[::-1, ::-1], folder / file.relative_to(lge)
        copy.parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(voxels[len(voxels) // 4 :, voxels.shape[1] // 5 :], scan.affine), copy)
    write_json(folder / "dataset.json", {"labels": read_json(lge / "dataset.json")["labels"]})
