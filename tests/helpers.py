"""Small things that many tests need."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import torch
from ignite.engine import Events

from scanbridge.cli.main import main
from scanbridge.data.layouts import input_domains, require_distinct
from scanbridge.planning.plan import Plan
from scanbridge.runs.workflow import Workflow

ROOT = Path(__file__).parent.parent
# Small enough to train in seconds.
TINY = ("--set", "patch=32", "batch_size=4")


def run(*arguments):
    """Run a command in this process, and require that it succeeds."""
    assert main([str(argument) for argument in arguments]) == 0


def failure(capsys, *arguments):
    """Run a command that must fail, and return its message."""
    capsys.readouterr()
    assert main([str(argument) for argument in arguments]) == 1
    message = capsys.readouterr().err
    assert "Traceback" not in message
    return message


def interrupt(trainer, step):
    """Run a trainer until Ctrl-C arrives after this step."""

    def press():
        raise KeyboardInterrupt

    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=step), press)
    with pytest.raises(KeyboardInterrupt):
        trainer.run()


def adapt_arguments(data, out, *more):
    """PnP-AdaNet from MR to CT, unless `more` names another method."""
    folders = ("--source", data / "mr_train", "--target", data / "ct_train")
    return ("adapt", "--method", "pnp", *folders, "--out", out, *TINY, *more)


def weights(bundle):
    return torch.load(bundle / "models/model.pt", weights_only=True)


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def save(path, array, spacing=(1, 1, 1), affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(array, np.diag([*spacing, 1.0]) if affine is None else affine), path)
    return path


def blob_case(random, shape=(20, 20, 12), ct=False):
    """A noisy image with two bright boxes, and their labels 1 and 2."""
    label = np.zeros(shape, dtype=np.uint8)
    x, y, z = (size // 4 for size in shape)
    label[x : 2 * x, y : 3 * y, z : 3 * z] = 1
    label[2 * x : 3 * x, y : 3 * y, z : 3 * z] = 2
    image = random.uniform(0, 30, shape) + 100.0 * label - (110 if ct else 0)
    return image.astype(np.float32), label


def blob_folder(folder, cases=3, spacing=(1, 1, 1), names=None, seed=0, **case):
    """An `images/` and `labels/` folder. `names` become its dataset.json."""
    random = np.random.default_rng(seed)
    for number in range(cases):
        image, label = blob_case(random, **case)
        save(folder / "images" / f"case{number}.nii.gz", image, spacing)
        save(folder / "labels" / f"case{number}.nii.gz", label, spacing)
    if names:
        (folder / "dataset.json").write_text(json.dumps({"labels": dict(enumerate(["background", *names]))}))
    return folder


def make_plan(network="dilated", args=None, window=None, **geometry):
    """A plan with one structure, a source and a target."""
    scaling = {"grey": {"hounsfield": bool(window), "window": window}}
    domain = {"scaling": scaling, "appearance": {"mean": [0] * 5, "spread": [1] * 5}}
    anatomy = {"one_piece": True, "offset": [0] * 3, "spread": [4] * 3, "volume": 1}
    label = {"name": "organ", "value": 7, "anatomy": anatomy}
    return Plan.model_validate(
        {
            "bundle": "mmwhs_pnp_adanet",
            "network": {"name": network, "args": {"channels": [4] * 6} if args is None else args},
            "geometry": {"plane": "axial", "spacing": [1, 1, 1], "patch": [3, 16, 16]} | geometry,
            "domains": [domain | {"name": "a", "role": "source"}, domain | {"name": "b", "role": "target"}],
            "labels": [label],
        }
    )


def with_usual(label, name=None, **anatomy):
    """A plan's label with another anatomy."""
    return label.model_copy(update={"name": name or label.name, "anatomy": label.anatomy.model_copy(update=anatomy)})


def vendor(retina, name):
    return retina / f"RETOUCH-TrainingSet-{name}"


def translator_workflow(data, vgg, bundle_root, configs=("train",), target=None, **ids):
    ids = {"patch": [48, 32]} | ({} if "train_paper" in configs else {"reference_batches": 4}) | ids
    return Workflow(
        "retouch_mdt_net", configs, ids, dataset_dir=data, target_dir=target, vgg=vgg, bundle_root=bundle_root
    )


def readme_script(bundle):
    """The shell commands in a bundle's README."""
    return "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "bundles" / bundle / "docs/README.md").read_text(), re.S))


def run_script(script, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, check=True)


def save_dicom(folder, array, affine, origins=None, seed=0, **tags):
    """A CT series with shuffled names and numbers. `origins` place each slice, in RAS millimetres."""
    folder.mkdir(parents=True, exist_ok=True)
    lps, series = np.diag([-1, -1, 1]), pydicom.uid.generate_uid()
    origins = [affine[:3] @ (0, 0, index, 1) for index in range(array.shape[2])] if origins is None else origins
    spacing = np.linalg.norm(affine[:3, :2], axis=0)
    for index, number in enumerate(np.random.default_rng(seed).permutation(array.shape[2])):
        file = pydicom.Dataset()
        file.file_meta = pydicom.dataset.FileMetaDataset()
        file.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        intercept = -2000 - index  # each slice has a scale of its own
        file.update(
            {"SOPClassUID": pydicom.uid.CTImageStorage, "SOPInstanceUID": pydicom.uid.generate_uid(), "Modality": "CT"}
            | {"SeriesInstanceUID": series, "InstanceNumber": int(number), "PatientName": "Patient^Secret"}
            | {"Rows": array.shape[1], "Columns": array.shape[0], "PixelSpacing": spacing[::-1].round(6).tolist()}
            | {"ImageOrientationPatient": (lps @ affine[:3, :2] / spacing).T.ravel().round(7).tolist()}
            | {"ImagePositionPatient": (lps @ origins[index]).round(5).tolist(), "SamplesPerPixel": 1}
            | {"PhotometricInterpretation": "MONOCHROME2", "BitsAllocated": 16, "BitsStored": 16, "HighBit": 15}
            | {"PixelRepresentation": 1, "RescaleSlope": 1, "RescaleIntercept": intercept}
            | tags
        )
        file.PixelData = (array[..., index].T.round() - intercept).astype("<i2").tobytes()
        file.save_as(folder / f"IM{seed}{number:03}", enforce_file_format=True)
    return folder


def save_itk(path, array, affine, **fields):
    """Any of ITK's formats. A fourth axis holds layers."""
    image = sitk.GetImageFromArray(array.transpose(2, 1, 0, *range(3, array.ndim)), isVector=array.ndim > 3)
    lps, spacing = np.diag([-1, -1, 1]) @ affine[:3], nib.affines.voxel_sizes(affine)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(lps[:, 3].tolist())
    image.SetDirection((lps[:, :3] / spacing).ravel().tolist())
    for key, value in fields.items():
        image.SetMetaData(key, str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, str(path))
    return path


def reoriented(image, codes):
    turn = nib.orientations.ornt_transform(nib.io_orientation(image.affine), nib.orientations.axcodes2ornt(codes))
    return image.as_reoriented(turn)


def process(*arguments, **options):
    """`scanbridge` as a process of its own."""
    command = [sys.executable, "-m", "scanbridge", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.STDOUT, text=True, **{"stdout": subprocess.PIPE} | options)


def finished(*arguments, **options):
    """Such a process's exit status and output."""
    started = process(*arguments, **options)
    output = started.communicate(timeout=600)[0]
    assert "Traceback" not in output, output
    return started.returncode, output


def hostile_copy(model, folder):
    """A run's bundle whose every config would write a marker file, and that file."""
    bundle, marker = shutil.copytree(model / "bundle", folder / "stranger"), folder / "marker"
    for config in (bundle / "configs").glob("*.json"):
        code = f"$open({str(marker)!r}, 'w').close()"
        config.write_text(json.dumps(read(config) | {"initialize": [code], "trust": f"{code} or False"}))
    return bundle, marker


def find_inputs(arguments, most_files=1):
    """The cases that `segment` would take."""
    cases = [case for domain in input_domains(arguments, most_files) for case in domain.cases]
    require_distinct(cases)
    return cases
