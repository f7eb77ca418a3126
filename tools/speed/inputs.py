"""The large and the peers' inputs, made from the real scans."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from PIL import Image
from skimage.transform import resize

from speed.processes import run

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


UNTRAINED_NNUNET = """
import json, os, torch
from pathlib import Path
from nnunetv2.experiment_planning.plan_and_preprocess_api import extract_fingerprints, plan_experiments
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

if __name__ == "__main__":
    extract_fingerprints([1], num_processes=2)
    plan_experiments([1])
    planned = next(Path(os.environ["nnUNet_preprocessed"]).iterdir())
    plans, dataset = (json.loads((planned / name).read_text()) for name in ("nnUNetPlans.json", "dataset.json"))
    design = plans["configurations"]["2d"]["architecture"]
    network = get_network_from_plans(
        design["network_class_name"], design["arch_kwargs"], design["_kw_requires_import"], 1, len(dataset["labels"])
    )
    model = Path(os.environ["nnUNet_results"]) / planned.name / "nnUNetTrainer__nnUNetPlans__2d"
    (model / "fold_0").mkdir(parents=True)
    (model / "plans.json").write_text(json.dumps(plans))
    (model / "dataset.json").write_text(json.dumps(dataset))
    checkpoint = {"network_weights": network.state_dict(), "trainer_name": "nnUNetTrainer"}
    checkpoint |= {"init_args": {"configuration": "2d"}, "inference_allowed_mirroring_axes": None}
    torch.save(checkpoint, model / "fold_0/checkpoint_final.pth")
"""


def untrained_nnunet(python: Path, data: Path, folder: Path) -> dict[str, str]:
    """Let nnU-Net plan its 2D network for `data`, with fresh weights. Returns its environment variables."""
    raw = folder / "raw/Dataset001_Abdomen"
    for part, ending in (("imagesTr", "_0000"), ("imagesTs", "_0000"), ("labelsTr", "")):
        (raw / part).mkdir(parents=True)
        for file in (data / part).glob("*.nii.gz"):
            shutil.copyfile(file, raw / part / file.name.replace(".nii.gz", f"{ending}.nii.gz"))
    labels = {name: int(value) for value, name in json.loads((data / "dataset.json").read_bytes())["labels"].items()}
    about = {"channel_names": {"0": "CT"}, "labels": labels, "file_ending": ".nii.gz"}
    (raw / "dataset.json").write_text(json.dumps(about | {"numTraining": len(list((raw / "labelsTr").iterdir()))}))
    environment = {f"nnUNet_{name}": str(folder / name) for name in ("raw", "preprocessed", "results")}
    (folder / "prepare.py").write_text(UNTRAINED_NNUNET)
    run([python, folder / "prepare.py"], environment)
    return environment
