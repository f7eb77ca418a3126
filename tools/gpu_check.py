"""Try everything that a GPU is used for, on the phantoms, and print its speed. `make test-gpu` runs it.

On a CPU it does the same at tiny sizes, which shows only that the check itself works.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
from ignite.engine import Events

from scanbridge.common.errors import UserError
from scanbridge.devices import choose_device
from scanbridge.model import Model
from scanbridge.phantoms.heart_scans import write_heart_dataset
from scanbridge.phantoms.retina_scans import write_retina_dataset
from scanbridge.runs.request import Request
from scanbridge.runs.resolving import resolve

LEAST_AGREEMENT = 0.99  # Dice between the device's mask and the CPU's
MOST_DIFFERENCE = 0.01  # between their translations, as a share of the range


def require(condition: bool, fault: str) -> None:
    if not condition:
        raise UserError(fault)


@contextmanager
def busy_shares(device: str, shares: list[float]) -> Iterator[None]:
    """Notes how much of the time the GPU runs a kernel, five times a second. A CPU has no such figure."""
    if not device.startswith("cuda"):
        yield
        return
    query = ["nvidia-smi", f"--id={device.partition(':')[2] or 0}", "--query-gpu=utilization.gpu", "--loop-ms=200"]
    with subprocess.Popen([*query, "--format=csv,noheader,nounits"], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            yield
        finally:
            watcher.terminate()
            shares += [float(word) for word in watcher.communicate()[0].split() if word.isdigit()]


@dataclass
class Check:
    device: str
    work: Path

    def __post_init__(self) -> None:
        self.tiny = self.device == "cpu"
        self.heart = write_heart_dataset(self.work / "heart", subjects=(1001, 1002, 1003, 1004), coarseness=2)
        self.retina = write_retina_dataset(self.work / "retina", cases=3, coarseness=2)
        self.hearts = [f"{name}={self.heart / f'{name}_train'}" for name in ("mr", "ct")]
        vendors = ("Spectralis", "Cirrus")
        self.retinas = [f"{name.lower()}={self.retina / f'RETOUCH-TrainingSet-{name}'}" for name in vendors]

    def trains_resumes_and_segments(self) -> None:
        run, (source, target) = self.work / "run", self.hearts
        command = [sys.executable, "-m", "scanbridge", "adapt", "--source", source, "--target", target]
        command += ["--out", str(run), "--device", self.device, "--preset", "gpu", "--steps", "300"]
        command += ["--set", "checkpoint_seconds=1", *["network_size=cpu", "patch=32", "batch_size=4"] * self.tiny]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as first:
            while first.poll() is None and not (run / "stages/train/checkpoint.pt").is_file():
                time.sleep(0.1)
            first.kill()
        second = subprocess.run(command, capture_output=True, text=True, check=False)
        require(second.returncode == 0, f"Training failed:\n{second.stderr[-3000:]}")
        require("Resuming after step" in second.stdout, "The killed run did not resume.")
        scan = min(self.heart.glob("mr_train/*_image*"))
        ours, cpus = (np.asarray(Model(run, each).segment(scan, "mr").mask.dataobj) for each in (self.device, "cpu"))
        require(bool(cpus.any()), "The trained model draws nothing.")
        dice = 2 * np.count_nonzero(ours[ours == cpus]) / (np.count_nonzero(ours) + np.count_nonzero(cpus))
        print(f"A killed run resumed. Its mask has a Dice of {100 * dice:.2f} with the CPU's.", flush=True)
        require(bool(dice >= LEAST_AGREEMENT), "The masks differ too much.")

    def times(self, command: str, method: str, preset: str, data: Sequence[str], steps: int) -> Path:
        """Prints a row for each stage, and returns the model."""
        out, steps = self.work / f"{method}-{preset}", 2 if self.tiny else steps
        run = resolve(Request(command, method, out, data[:1], data[1:], preset=preset, device=self.device))
        small: dict[str, Any] = {"warmup_steps": 0, "usual_confidence": None}
        small |= {"batch_size": 2, "critic_updates": 1, "reference_batches": 0} if self.tiny else {}
        for job in run.jobs:
            ids = {name: value for name, value in small.items() if name in job.workflow()}
            workflow = run.workflow(job, ids | {"steps": steps, "train_handlers": ["@bundle_writer"]}, out)
            trainer, shares = workflow["train#trainer"], list[float]()
            with ExitStack() as watching:  # not the first step, which warms up, nor the writing of the bundle
                watch = busy_shares(self.device, shares)
                trainer.add_event_handler(Events.ITERATION_COMPLETED(once=1), watching.enter_context, watch)
                trainer.add_event_handler(Events.ITERATION_COMPLETED(once=steps), watching.close)
                workflow.run()
            speed, busy = 1 / median(trainer.step_seconds[1:]), f"{fmean(shares):.0f}%" if shares else "n/a"
            print(f"| {method} | {preset} | {job.stage.name} | {speed:.3g} | {busy} |", flush=True)
        return run.product(run.jobs[-1], out)

    def translates(self, model: Path) -> None:
        scan = min(self.retina.glob("*Spectralis/*/oct.mhd"))
        results = [Model(model, each).translate(scan, domain="spectralis").get_fdata() for each in (self.device, "cpu")]
        difference = np.abs(results[0] - results[1]).mean() / np.ptp(results[1])
        print(f"A translation differs from the CPU's by {difference:.2%} of its range.")
        require(difference <= MOST_DIFFERENCE, "The translations differ too much.")

    def run(self) -> None:
        self.trains_resumes_and_segments()
        print("\n| Method | Preset | Stage | Steps a second | GPU busy |\n|---|---|---|---|---|")
        self.times("adapt", "bridge", "gpu", self.hearts, 500)
        self.times("adapt", "pnp", "gpu", self.hearts, 40)
        self.times("adapt", "pnp", "paper", self.hearts, 40)
        translator = self.times("train-translator", "mdt", "gpu", self.retinas, 40)
        self.times("train-translator", "mdt", "paper", self.retinas, 10)
        print()
        self.translates(translator)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="cuda, cuda:N, mps or cpu")
    device = parser.parse_args(argv).device
    try:
        choose_device(device)
        with tempfile.TemporaryDirectory() as work:
            Check(device, Path(work)).run()
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
