"""Train nnU-Net's 2D network on one thread for a number of CPU minutes. The peer's own Python runs this file.

Usage: nnunet_training.py DATA MINUTES, with nnU-Net's three folders named in the environment. The learning rate falls
with the time and not with the epochs. All the time goes into steps: planning and preprocessing are not counted, and no
case is held out.
"""

from __future__ import annotations

import json
import math
import os
import sys
import time
from pathlib import Path

import SimpleITK as sitk
import torch
from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
from nnunetv2.run.run_training import get_trainer_from_args

# nnU-Net plans batches that fill a GPU. An hour of a CPU buys under a hundred of those, and ten times as many of these.
LONGEST_SIDE, BATCH_PIXELS = 512, 2**18


def convert(data: Path, raw: Path) -> None:
    """From the Decathlon's layout, of CT volumes or of colour photographs. nnU-Net wants labels numbered in a row."""
    is_ct = any((data / "imagesTr").glob("*.nii.gz"))
    ending = ".nii.gz" if is_ct else ".png"
    names = {int(value): name for value, name in json.loads((data / "dataset.json").read_bytes())["labels"].items()}
    values = sorted(names)
    for part, channel in (("imagesTr", "_0000"), ("imagesTs", "_0000"), ("labelsTr", ""), ("labelsTs", "")):
        (raw / part).mkdir(parents=True, exist_ok=True)
        for file in (data / part).iterdir():
            image = sitk.ReadImage(file)
            if not channel:
                image = sitk.ChangeLabel(image if is_ct else image > 0, {v: index for index, v in enumerate(values)})
            sitk.WriteImage(image, raw / part / f"{file.name.partition('.')[0]}{channel}{ending}")
    about = {
        "channel_names": dict(enumerate(["CT"] if is_ct else ["red", "green", "blue"])),
        "labels": {names[value]: index for index, value in enumerate(values)},
        "file_ending": ending,
        "numTraining": len(list((raw / "labelsTr").iterdir())),
    }
    (raw / "dataset.json").write_text(json.dumps(about))


def shrink_batches(file: Path) -> None:
    plans = json.loads(file.read_bytes())
    plan = plans["configurations"]["2d"]
    plan["patch_size"] = [min(side, LONGEST_SIDE) for side in plan["patch_size"]]
    plan["batch_size"] = BATCH_PIXELS // math.prod(plan["patch_size"])
    file.write_text(json.dumps(plans))


def train(minutes: float) -> int:
    torch.set_num_threads(1)
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112  (augmenting in this process, so that its time counts)
    trainer = get_trainer_from_args("1", "2d", "all", device=torch.device("cpu"))
    trainer.on_train_start()
    trainer.network.train()
    started, steps = time.process_time(), 0
    while (done := (time.process_time() - started) / (60 * minutes)) < 1:
        trainer.lr_scheduler.step(done * trainer.num_epochs)
        loss = trainer.train_step(next(trainer.dataloader_train))["loss"]
        steps += 1
        print(f"step {steps} at {done:.1%}: loss {loss:.3f}", flush=True)
    trainer.on_train_end()
    return steps


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(os.environ["nnUNet_raw"]) / "Dataset001_Peer")  # noqa: SIM112
    planning.extract_fingerprints([1], num_processes=1)
    planning.plan_experiments([1])
    shrink_batches(Path(os.environ["nnUNet_preprocessed"]) / "Dataset001_Peer/nnUNetPlans.json")  # noqa: SIM112
    planning.preprocess([1], configurations=["2d"], num_processes=[1])
    print(f"figure={train(float(sys.argv[2]))}")
