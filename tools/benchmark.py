"""Measure scanbridge's speed beside plain versions and peers, and print the table of docs/speed.md.

Run it on an idle Linux or macOS machine. DATA holds abdomen/{ct,mr} and oct/{cirrus,spectralis}.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from speed import inputs
from speed.processes import Sample, contender, run, scanbridge, side_by_side, timed

METHODS = ("bridge", "pnp")
SIZES = ("usual", "large")


class Row(NamedTuple):
    work: str
    ours: str
    against: str
    result: str
    target: str
    met: bool


def shown(sample: Sample, unit: str) -> str:
    return f"{sample.figure:.3g} {unit}, {sample.gigabytes:.2f} GB"


def faster(work: str, unit: str, ours: Sample, other: Sample, name: str, target: float) -> Row:
    ratio = other.figure / ours.figure if unit == "s" else ours.figure / other.figure
    return Row(work, shown(ours, unit), f"{name}: {shown(other, unit)}", f"{ratio:.2f}×", f"{target}×", ratio >= target)


def apart(function: Callable[..., Path], *arguments: Any) -> Path:
    """Make a large input in another process, since a child's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@dataclass(frozen=True)
class Benchmark:
    data: Path
    model: Path
    translator: Path
    nnunet: Path
    repeats: int
    work: Path

    @property
    def mr_to_ct(self) -> tuple[Path, Path, Path]:
        return self.data / "abdomen/mr", self.data / "abdomen/ct", self.work

    def supervised(self) -> Iterator[Row]:
        for method in METHODS:
            measures = (contender("supervised_slabs", *self.mr_to_ct, method, stock) for stock in (False, True))
            ours, stock = side_by_side(self.repeats, *measures)
            yield faster(f"Supervised training, `{method}`", "slabs/s", ours, stock, "stock MONAI", 1.5)

    def overhead(self) -> Iterator[Row]:
        for method in METHODS:
            (ours,) = side_by_side(self.repeats, contender("share_outside_network", *self.mr_to_ct, method))
            work, share = f"Share outside the network, `{method}`", ours.figure
            yield Row(work, f"{ours.gigabytes:.2f} GB", "", f"{share:.1%}", "under 12%", share < 0.12)

    def adversarial(self) -> Iterator[Row]:
        for ratio in (20, 1):
            measures = (contender("joint_updates", *self.mr_to_ct, ratio, plain) for plain in (False, True))
            ours, plain = side_by_side(self.repeats, *measures)
            yield faster(f"Adversarial training, {ratio}:1", "joint updates/s", ours, plain, "plain", 3)

    def mdt(self) -> Iterator[Row]:
        vendors = [self.data / "oct" / name for name in ("cirrus", "spectralis")]
        measures = (contender("translator_steps", vendors, self.work, plain) for plain in (False, True))
        ours, plain = side_by_side(self.repeats, *measures)
        yield faster("MDT-Net training", "steps/s", ours, plain, "plain", 1.5)

    def segment(self) -> Iterator[Row]:
        ct, folder = self.data / "abdomen/ct", self.work / "nnunet"
        environment = inputs.untrained_nnunet(self.nnunet / "bin/python", ct, folder)
        peer = [self.nnunet / "bin/nnUNetv2_predict", "-i", folder / "raw/Dataset001_Abdomen/imagesTs"]
        peer += ["-o", folder / "masks", *"-d 1 -c 2d -f 0 -device cpu --disable_tta -npp 1 -nps 1".split()]  # noqa: SIM905
        command = scanbridge("segment", self.model, ct / "imagesTs", "--out", self.work / "masks")
        ours, theirs = side_by_side(self.repeats, timed(command), timed(peer, environment))
        yield faster("`segment` of the CT test folder", "s", ours, theirs, "nnU-Net 2D", 5)

    def large(self) -> Iterator[Row]:
        """Each command on a folder with one large scan, less the same with that scan at its usual size."""
        folders = [apart(inputs.one_ct, self.data / "abdomen/ct", self.work / name, name == "large") for name in SIZES]
        out = self.work / "out"
        commands: dict[str, tuple[float, Callable[[Path], Callable[[], Sample]]]] = {
            "`check`": (2, lambda data: contender("command_seconds", "check", data)),
            "`segment`": (
                3,
                lambda data: contender("command_seconds", "segment", self.model, data, "--out", out / data.name),
            ),
            "`evaluate`": (
                6,
                lambda data: contender(
                    "command_seconds", "evaluate", self.model, data, "--split", "train", "--out", out / "scores"
                ),
            ),
            "The start of `adapt`": (
                4,
                lambda data: contender("start_seconds", self.data / "abdomen/mr", data, self.work),
            ),
        }
        floor = contender(
            "read_and_write_seconds",
            *(folders[1] / part / "a.nii.gz" for part in inputs.PARTS),
            self.work / "copy.nii.gz",
        )
        for work, (target, measure) in commands.items():
            usual, ours, least = side_by_side(self.repeats, *map(measure, folders), floor)
            extra = ours._replace(figure=ours.figure - usual.figure)
            ratio, against = extra.figure / least.figure, f"reading and writing: {least.figure:.3g} s"
            met = ratio <= target and ours.gigabytes < 2
            yield Row(
                f"{work}: extra time at 512×512×363",
                shown(extra, "s"),
                against,
                f"{ratio:.2f}×",
                f"{target}×, 2 GB",
                met,
            )

    def quick(self) -> Iterator[Row]:
        small = apart(inputs.one_ct, self.data / "abdomen/ct", self.work / "quick", False)
        mistake = scanbridge("adapt", "--source", small, "--target", "misspelt", "--out", self.work / "none")
        monai, *ours = side_by_side(
            3 * self.repeats,
            timed([sys.executable, "-c", "import monai"]),
            timed(scanbridge("check", small)),
            timed(mistake, status=1),
        )
        for work, sample in zip(("`check` of a small folder", "A misspelt path"), ours, strict=True):
            ratio, against = sample.figure / monai.figure, f"importing MONAI: {monai.figure:.3g} s"
            yield Row(work, f"{sample.figure:.2f} s", against, f"{ratio:.2f}×", "under 0.3×", ratio < 0.3)

    def minutes(self) -> Iterator[Row]:
        source, target, work = self.mr_to_ct
        took, _ = run(
            scanbridge("adapt", "--source", source, "--target", target, "--minutes", 2, "--out", work / "timed")
        )
        error = took.figure / 120 - 1
        yield Row(
            "`adapt --minutes 2`", shown(took, "s"), "the clock", f"{error:+.0%}", "within 10%", abs(error) <= 0.1
        )

    def translate(self) -> Iterator[Row]:
        pictures, options = self.data / "oct/cirrus/imagesTr", ("--domain", "cirrus", "--out", self.work / "translated")
        volumes = [apart(inputs.oct_volume, pictures, self.work / f"{count}.mhd", count) for count in (130, 13)]
        measures = (contender("command_seconds", "translate", self.translator, v, *options) for v in volumes)
        many, few = side_by_side(self.repeats, *measures)
        ratio = many.figure / few.figure
        yield Row(
            "`translate` of 512×1024×130",
            shown(many, "s"),
            f"13 B-scans: {shown(few, 's')}",
            f"{ratio:.2f}×",
            "at most 11×, under 2 GB",
            ratio <= 11 and many.gigabytes < 2,
        )

    def cases(self) -> Iterator[Row]:
        source, target, work = self.mr_to_ct
        sources = (apart(inputs.many_cases, source, work / "tenfold/mr", 10), source)
        measures = (contender("supervised_slabs", source, target, work, "bridge") for source in sources)
        many, few = side_by_side(self.repeats, *measures)
        memory, speed = many.gigabytes / few.gigabytes, many.figure / few.figure
        yield Row(
            "Training on ten times the cases",
            shown(many, "slabs/s"),
            f"the cases once: {shown(few, 'slabs/s')}",
            f"{memory:.2f}× memory, {speed:.2f}× speed",
            "under 1.5× memory, speed within 5%",
            memory < 1.5 and speed >= 0.95,
        )


ROWS = ("supervised", "overhead", "adversarial", "mdt", "segment", "large", "translate", "cases", "quick", "minutes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--model", type=Path, required=True, help="an abdomen run of the cpu preset")
    parser.add_argument("--translator", type=Path, required=True, help="an OCT run that translates from cirrus")
    parser.add_argument("--nnunet", type=Path, required=True, help="a virtual environment with nnunetv2")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    options = vars(parser.parse_args())
    rows = options.pop("only")
    print(f"{os.cpu_count()} cores\n\n| Work | scanbridge | Against | Result | Target | Met |\n{'|---' * 6}|")
    with tempfile.TemporaryDirectory() as work:
        benchmark = Benchmark(**options, work=Path(work))
        for name in rows:
            for *cells, met in getattr(benchmark, name)():
                print(f"| {' | '.join(cells)} | {'yes' if met else 'no'} |", flush=True)


if __name__ == "__main__":
    main()
