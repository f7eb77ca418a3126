"""Compare the time to a Dice with release 0.2.0's and with nnU-Net's, and print those rows of docs/speed.md.

Every training runs on one thread, and counts its CPU time. The same command resumes, and takes about three hours.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from speed.processes import Command, run, scanbridge, side_by_side, timed

from scanbridge.common.files import read_json, write_json
from scanbridge.metrics.tables import AS_SEGMENTED

ONE_THREAD = {"OMP_NUM_THREADS": "1"}
PAIRS = (("abdomen/mr", "abdomen/ct"), ("heart/cine", "heart/lge"))
EARLIER_STEPS, STEPS = 8000, (1000, 2000, 4000)
FOLDERS = ("abdomen/ct", "fundus/chase")
MINUTES, PEERS_MINUTES = 15, 60
ADAPT = "import scanbridge, sys; scanbridge.adapt(*sys.argv[1:4], steps=int(sys.argv[4]), scored=False)"


def kept(file: Path, measure: Callable[[], dict[str, float]]) -> dict[str, float]:
    if not file.is_file():
        write_json(file, measure())
    return read_json(file)  # type: ignore[no-any-return]


def cpu_minutes(command: Command) -> float:
    before = os.times()
    run(command, ONE_THREAD)
    after = os.times()
    return (after.children_user + after.children_system - before.children_user - before.children_system) / 60


def mean_dice(out: Path, *evaluated: object) -> float:
    """By today's `evaluate`, whose tables are kept."""
    if not (out / "metrics.json").is_file():
        run(scanbridge("evaluate", *evaluated, "--out", out), ONE_THREAD)
    (summary,) = read_json(out / "metrics.json")["summary"].values()
    return float(summary[AS_SEGMENTED]["mean"]["dice"]["mean"])


def shown(result: dict[str, float]) -> str:
    return f"Dice {result['dice']:.1f} in {result['minutes']:.1f} min"


@dataclass(frozen=True)
class Peers:
    data: Path
    out: Path
    earlier: Path
    nnunet: Path

    def home(self, folder: str) -> Path:
        return self.out / Path(folder).parent

    def trained(self, model: Path, command: Command, folder: str, split: str = "test") -> dict[str, float]:
        def measure() -> dict[str, float]:
            shutil.rmtree(model, ignore_errors=True)  # a resumed run's time would be too short
            return {"minutes": cpu_minutes(command)}

        spent = kept(model.parent / f"{model.name}.json", measure)
        return spent | {"dice": mean_dice(model / f"judged-{split}", model, self.data / folder, "--split", split)}

    def adapted(self, python: Path | str, name: str, pair: tuple[str, str], steps: int, split: str) -> dict[str, float]:
        model = self.home(pair[1]) / f"{name}-{steps}"
        # Without -P, Python would import the clone that it is started in.
        command = [python, "-P", "-c", ADAPT, *(self.data / folder for folder in pair), model, steps]
        return self.trained(model, command, pair[1], split)

    def accuracy(self) -> Iterator[list[str]]:
        """The steps are doubled until the default is as good as 0.2.0's. Neither reads any label of the target."""
        for pair, split in product(PAIRS, ("test", "train")):
            theirs = self.adapted(self.earlier / "bin/python", "earlier", pair, EARLIER_STEPS, split)
            for steps in STEPS:
                ours = self.adapted(sys.executable, "today", pair, steps, split)
                if reached := ours["dice"] >= theirs["dice"]:
                    break
            share = f"{ours['minutes'] / theirs['minutes']:.2f} of the time" if reached else "not reached"
            yield [
                f"`adapt`, {' to '.join(pair)}, {split} cases",
                f"{shown(ours)}, {steps} steps",
                shown(theirs),
                share,
            ]

    def environment(self, folder: str) -> dict[str, str]:
        names = ("raw", "preprocessed", "results")
        return {f"nnUNet_{name}": str(self.home(folder) / "nnunet" / name) for name in names}

    def peer_segments(self, folder: str) -> Command:
        """One fold without mirroring, which is its fastest."""
        home, options = self.home(folder) / "nnunet", "-d 1 -c 2d -f all -device cpu --disable_tta -npp 1 -nps 1"
        scans = home / "raw/Dataset001_Peer/imagesTs"
        return [self.nnunet / "bin/nnUNetv2_predict", "-i", scans, "-o", home / "masks", *options.split()]

    def peer_trained(self, folder: str) -> dict[str, float]:
        home, environment = self.home(folder) / "nnunet", self.environment(folder) | ONE_THREAD
        if not any(home.glob("results/*/*/*/checkpoint_final.pth")):
            script = Path(__file__).parent / "speed/nnunet_training.py"
            run([self.nnunet / "bin/python", script, self.data / folder, PEERS_MINUTES], environment)
        run(self.peer_segments(folder), environment)
        return {
            "minutes": PEERS_MINUTES,
            "dice": mean_dice(home / "judged", "--predictions", home / "masks", home / "raw/Dataset001_Peer"),
        }

    def ours_trained(self, folder: str) -> dict[str, float]:
        model = self.home(folder) / "train"
        command = scanbridge("train", "--source", self.data / folder, "--minutes", MINUTES, "--out", model)
        return self.trained(model, command, folder)

    def train(self) -> Iterator[list[str]]:
        for folder in FOLDERS:
            ours = self.ours_trained(folder)
            theirs = kept(self.home(folder) / "nnunet.json", partial(self.peer_trained, folder))
            yield [f"`train` on {folder}", shown(ours), shown(theirs), f"{ours['dice'] - theirs['dice']:+.1f} points"]

    def segment(self) -> Iterator[list[str]]:
        """With the models of `train`, on all cores. It needs an idle machine."""
        for folder in FOLDERS:
            home = self.home(folder)
            command = scanbridge("segment", home / "train", self.data / folder / "imagesTs", "--out", home / "masks")
            peer = timed(self.peer_segments(folder), self.environment(folder))
            ours, theirs = (sample.figure for sample in side_by_side(1, timed(command), peer))
            yield [f"`segment` of {folder}", f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}× as fast"]


ROWS = ("accuracy", "train", "segment")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--earlier", type=Path, required=True, help="a virtual environment with commit 08c3537")
    parser.add_argument("--nnunet", type=Path, required=True, help="a virtual environment with nnunetv2")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    options: dict[str, Any] = vars(parser.parse_args())
    rows = options.pop("only")
    peers = Peers(**{name: path.absolute() for name, path in options.items()})
    print(f"| Work | scanbridge | Against | Result |\n{'|---' * 4}|")
    for name in rows:
        for cells in getattr(peers, name)():
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
