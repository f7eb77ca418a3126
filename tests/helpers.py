"""Small things that many tests need."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from ignite.engine import Events

from scanbridge.cli.main import main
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
    domain = {"hounsfield": bool(window), "window": window, "appearance": {"mean": [0] * 5, "spread": [1] * 5}}
    label = {"name": "organ", "value": 7, "one_piece": True, "offset": [0] * 3, "spread": [4] * 3, "volume": 1}
    return Plan.model_validate(
        {
            "bundle": "mmwhs_pnp_adanet",
            "network": {"name": network, "args": {"channels": [4] * 6} if args is None else args},
            "geometry": {"plane": "axial", "spacing": [1, 1, 1], "patch": [16, 16]} | geometry,
            "domains": [domain | {"name": "a", "role": "source"}, domain | {"name": "b", "role": "target"}],
            "labels": [label],
        }
    )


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
