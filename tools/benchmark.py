"""Measure scanbridge's speed beside plain versions, and print the table of docs/speed.md.

Run it on an idle Linux or macOS machine. DATA holds the real scans. tools/peers.py compares with other programs.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from speed import inputs
from speed.interfaces import WAYS, seconds_of_each_way
from speed.processes import Sample, contender, run, scanbridge, side_by_side, timed

from scanbridge.installed import BUNDLES

PRETRAINED = BUNDLES / "pretrained"
SEGMENTER, TRANSLATOR = PRETRAINED / "abdomen", PRETRAINED / "oct_cirrus_spectralis"
METHODS = ("bridge", "pnp")
MET = {True: "yes", False: "no", None: ""}
SIZES = ("usual", "large")


class Row(NamedTuple):
    work: str
    ours: str
    against: str
    result: str
    target: str = ""
    met: bool | None = None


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
    repeats: int
    budgets: list[float]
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

    def ways(self) -> Iterator[Row]:
        """The command and the bundle start a process. The API and the server have their model loaded."""
        large = apart(inputs.one_ct, self.data / "abdomen/ct", self.work / "ways", True) / "imagesTr/a.nii.gz"
        scans = {
            "A CT, as NIfTI": inputs.alone(min(self.data.glob("liver_ct/imagesTs/*")), self.work / "ct"),
            "512×512×363, as NIfTI": large,
            "A short CT series, as JPEG 2000 DICOM": self.data / "formats/dicom/ct_siemens_no_extension",
            "512×512×363, as DICOM": apart(inputs.as_dicom, large, self.work / "dicom"),
            "A photograph": inputs.alone(min(self.data.glob("fundus/chase/imagesTs/*")), self.work / "picture"),
        }
        for name, scan in scans.items():
            model = PRETRAINED / ("fundus_vessels" if scan.suffix == ".jpg" else "abdomen")
            seconds = zip(WAYS, seconds_of_each_way(model, scan), strict=True)
            yield Row(name, ", ".join(f"{way} {each:.1f} s" for way, each in seconds if each), "", "")

    def large(self) -> Iterator[Row]:
        """Each command on a folder with one large scan, less the same with that scan at its usual size."""
        folders = [apart(inputs.one_ct, self.data / "abdomen/ct", self.work / name, name == "large") for name in SIZES]
        out = self.work / "out"
        commands: dict[str, tuple[float, Callable[[Path], Callable[[], Sample]]]] = {
            "`check`": (2, lambda data: contender("command_seconds", "check", data)),
            "`segment`": (
                3,
                lambda data: contender("command_seconds", "segment", SEGMENTER, data, "--out", out / data.name),
            ),
            "`evaluate`": (
                6,
                lambda data: contender(
                    "command_seconds", "evaluate", SEGMENTER, data, "--split", "train", "--out", out / "scores"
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
        inputs.turn_and_cut(self.data / "heart/lge", self.work / "turned")
        studies = {
            "one target": self.mr_to_ct[:2],
            "two targets": (self.data / "heart/cine", self.data / "heart/lge", self.work / "turned"),
        }
        for minutes, (name, (source, *targets)) in product(self.budgets, studies.items()):
            options = "--minutes", minutes, "--out", self.work / f"{name} {minutes}"
            took, _ = run(scanbridge("adapt", "--source", source, "--target", *targets, *options))
            work, error = f"`adapt --minutes {minutes:g}`, {name}", took.figure / (60 * minutes) - 1
            yield Row(work, shown(took, "s"), "the clock", f"{error:+.0%}", "within 10%", abs(error) <= 0.1)

    def translate(self) -> Iterator[Row]:
        pictures, options = self.data / "oct/cirrus/imagesTr", ("--domain", "cirrus", "--out", self.work / "translated")
        volumes = [apart(inputs.oct_volume, pictures, self.work / f"{count}.mhd", count) for count in (130, 13)]
        measures = (contender("command_seconds", "translate", TRANSLATOR, v, *options) for v in volumes)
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


ROWS = ("supervised", "overhead", "adversarial", "mdt", "ways", "large", "translate", "cases", "quick", "minutes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--budgets", type=float, nargs="+", default=[2], help="in minutes")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    options = vars(parser.parse_args())
    rows = options.pop("only")
    print(f"{os.cpu_count()} cores\n\n| Work | scanbridge | Against | Result | Target | Met |\n{'|---' * 6}|")
    with tempfile.TemporaryDirectory() as work:
        benchmark = Benchmark(**options, work=Path(work))
        for name in rows:
            for *cells, met in getattr(benchmark, name)():
                print(f"| {' | '.join(cells)} | {MET[met]} |", flush=True)


if __name__ == "__main__":
    main()
