"""Measure scanbridge's speed beside plain versions and peers, and print the table of docs/speed.md.

Run it on an idle Linux or macOS machine. DATA holds abdomen/{ct,mr} and oct/{cirrus,spectralis}.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from speed import inputs
from speed.processes import Sample, contender, scanbridge, side_by_side, timed

METHODS = ("bridge", "pnp")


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
            yield Row(work, f"{ours.gigabytes:.2f} GB", "", f"{share:.1%}", "under 15%", share < 0.15)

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
        small = min((self.data / "abdomen/ct/imagesTs").glob("*.nii.gz"))
        large, out = apart(inputs.upsampled_ct, small, self.work / "large.nii.gz"), self.work / "large"
        measures = [contender("command_seconds", "segment", self.model, scan, "--out", out) for scan in (small, large)]
        floor = contender("read_and_write_seconds", large, out / large.name, self.work / "copy.nii.gz")
        usual, ours, least = side_by_side(self.repeats, *measures, floor)
        extra = ours._replace(figure=ours.figure - usual.figure)
        ratio = extra.figure / least.figure
        yield Row(
            "`segment`'s extra time at 512×512×363",
            shown(extra, "s"),
            f"reading and writing: {least.figure:.3g} s",
            f"{ratio:.2f}×",
            "within 4×, under 2.5 GB",
            ratio <= 4 and ours.gigabytes < 2.5,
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

    def help(self) -> Iterator[Row]:
        (ours,) = side_by_side(5 * self.repeats, timed(scanbridge("--help")))
        yield Row("`scanbridge --help`", "", "", f"{ours.figure:.2f} s", "under 0.5 s", ours.figure < 0.5)


ROWS = ("supervised", "overhead", "adversarial", "mdt", "segment", "large", "translate", "cases", "help")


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
