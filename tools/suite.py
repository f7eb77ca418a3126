"""Judge the default method on every pair of scanners, beside no adaptation and training on the target's labels.

docs/benchmarks.md explains it.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

from filelock import FileLock, Timeout
from scipy.stats import spearmanr
from speed.inputs import turn_and_cut

from scanbridge.cli.main import set_up_logging
from scanbridge.cli.parser import assignment
from scanbridge.common.errors import UserError
from scanbridge.common.files import atomic_folder, read_json, write_json, write_text
from scanbridge.metrics.tables import AS_SEGMENTED, mean_dice
from scanbridge.metrics.verdict import verdict_of
from scanbridge.model import Model
from scanbridge.phantoms.retina_scans import write_retina_dataset
from scanbridge.planning.plan import Plan
from scanbridge.runs.request import Request
from scanbridge.runs.scoring import case_rows
from scanbridge.runs.training import run_training
from scanbridge.sharing.models import find_bundle

# Each pair's source and target. Those under `made/` are made on first use, and the others lie in DATA.
PAIRS = {
    "abdomen-mr-ct": ("abdomen/mr", "abdomen/ct"),
    "abdomen-ct-mr": ("abdomen/ct", "abdomen/mr"),
    "heart-cine-lge": ("heart/cine", "heart/lge"),
    "heart-cine-turned": ("heart/cine", "made/turned/lge"),
    "heart-lge-cine": ("heart/lge", "heart/cine"),
    "fundus-hrf-chase": ("fundus/hrf", "fundus/chase"),
    "fundus-chase-hrf": ("fundus/chase", "fundus/hrf"),
    "glioma-flair-t1": ("glioma/flair", "glioma/t1"),
    "glioma-hospitals": ("made/hospitals/others", "made/hospitals/HT"),
    "glioma-hospitals-back": ("made/hospitals/HT", "made/hospitals/others"),
    "nuclei-stained-monuseg": ("nuclei/stained", "nuclei/monuseg"),
    "nuclei-monuseg-stained": ("nuclei/monuseg", "nuclei/stained"),
    "nuclei-fluorescence-monuseg": ("nuclei/fluorescence", "nuclei/monuseg"),
    "heart-slices-mr-ct": ("heart_slices/mr", "heart_slices/ct"),
    "retina-phantom": ("made/retina/RETOUCH-TrainingSet-Spectralis", "made/retina/RETOUCH-TrainingSet-Cirrus"),
}
CLEARLY_BETTER = 2  # Dice points
HEADINGS = {"default": "The default", "none": "No adaptation", "labels": "The target's labels"}


def split_by_hospital(flair: Path, folder: Path) -> None:
    """A glioma case's name holds its hospital's code."""
    for file in flair.glob("*T[rs]/*.nii.gz"):
        copy = folder / ("HT" if "_HT_" in file.name else "others") / file.relative_to(flair)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
        write_json(copy.parents[1] / "dataset.json", {"labels": read_json(flair / "dataset.json")["labels"]})


@dataclass(frozen=True)
class Result:
    """One model on one folder, in Dice points.

    Attributes:
        verdict: as a run would give it without any label.
        ranking: the Spearman correlation of the cases' confidence and their Dice.
    """

    dice: float
    by_case: dict[str, float]
    verdict: dict[str, Any]
    ranking: float
    minutes: float = 0.0


def result_of(model: Path, domain: str, folder: Path, split: str, out: Path) -> Result:
    """The tables are kept under `out`, so that no case is scored twice."""
    scores = out / f"scores-{split}"
    if not (scores / "metrics.json").is_file():
        Model(model).evaluate(f"{domain}={folder}", split, out=scores)
    tables, plan = read_json(scores / "metrics.json"), Plan.of_bundle(find_bundle(model))
    cases = case_rows(tables, plan)
    dices = {name: dice for name, rows in cases.items() if (dice := mean_dice(rows)) is not None}
    review = [{"case": n, "confidence": cases[n][0]["confidence"], "flags": [], "scores": {}, "ml": {}} for n in dices]
    judge = plan.domain(domain).judge
    return Result(
        tables["summary"][domain][AS_SEGMENTED]["mean"]["dice"]["mean"],
        dices,
        verdict_of(review, {}, False, agreement=judge.agreement if judge else None),
        spearmanr([row["confidence"] for row in review], list(dices.values()))[0],
    )


@dataclass(frozen=True)
class Suite:
    data: Path
    out: Path
    steps: int | None
    split: str
    ids: dict[str, Any]
    cells: Sequence[str] = ("default",)
    minutes: float | None = None

    def folder(self, name: str) -> Path:
        if not name.startswith("made/"):
            return self.data / name
        root = self.out.joinpath(*Path(name).parts[:2])
        with FileLock(self.out / ".making"):
            if not root.exists():
                with atomic_folder(root) as scratch:
                    if root.name == "retina":
                        write_retina_dataset(scratch)
                    elif root.name == "turned":
                        turn_and_cut(self.data / "heart/lge", scratch / "lge")
                    else:
                        split_by_hospital(self.data / "glioma/flair", scratch)
        return self.out / name

    def run(self, pair: str, seed: int, timeout: int) -> dict[str, Result]:
        """Each cell's, on the target."""
        home = self.out / pair / f"seed-{seed}"
        home.mkdir(parents=True, exist_ok=True)
        folders = [self.folder(name) for name in PAIRS[pair]]
        source, target = f"source={folders[0]}", f"target={folders[1]}"
        default = Request("adapt", "bridge", home / "default", [source], [target], steps=self.steps, seed=seed)
        default = replace(default, minutes=self.minutes, overrides=self.ids, scored=False)
        if "retina" in pair:  # it has no test part of its own
            default = replace(default, fold="1/3")
        with FileLock(home / ".lock", timeout=timeout):
            results = {"default": self._cell(default, folders[1])}
            # The references get the default's network, grid and budget.
            plan = Model(default.out).plan
            geometry = plan.geometry.model_dump(mode="json")
            write_json(home / "plan.json", {"network": plan.network.model_dump(), "geometry": geometry})
            plain = replace(default, overrides={}, plan=home / "plan.json", network=plan.network.name)
            requests = {
                "none": replace(plain, method="plain", out=home / "none"),
                "labels": replace(plain, method="plain", out=home / "labels", sources=[target], targets=[source]),
            }
            return results | {cell: self._cell(requests[cell], folders[1]) for cell in self.cells[1:]}

    def _cell(self, request: Request, target: Path) -> Result:
        clock, started = request.out.with_suffix(".json"), time.process_time()
        seconds, is_new = (
            read_json(clock)["cpu_seconds"] if clock.is_file() else 0,
            not (request.out / "bundle").exists(),
        )
        try:
            run_training(request)  # which also refuses changed settings
        finally:  # so that the parts of an interrupted run add up
            write_json(clock, {"cpu_seconds": seconds + is_new * (time.process_time() - started)})
        result = result_of(request.out, "target", target, self.split, request.out)
        return replace(result, minutes=read_json(clock)["cpu_seconds"] / 60)

    def table(self, results: dict[str, list[dict[str, Result]]]) -> str:
        headings = ["Pair", *(HEADINGS[cell] for cell in self.cells), "The default's estimate", "Its ranking"]
        lines = [headings, ["---"] * len(headings)]
        for pair, seeds in results.items():
            dices, first = (_figure([seed[cell] for seed in seeds]) for cell in self.cells), seeds[0]["default"]
            lines.append([pair, *dices, _estimate(first.verdict), f"{first.ranking:.2f}"])
        budget = f"{self.steps} steps" if self.steps else f"{self.minutes:g} minutes"
        about = f"Mean Dice on the target's {self.split} cases after {budget}, and the CPU minutes of training."
        runs = [seed for seeds in results.values() for seed in seeds]
        return "\n".join([about, "", *_honesty(runs), "", *(f"| {' | '.join(line)} |" for line in lines), ""])


def _figure(seeds: Sequence[Result]) -> str:
    dices = [seed.dice for seed in seeds]
    spread = f" ± {stdev(dices):.1f}" if len(dices) > 1 else ""
    return f"{fmean(dices):.1f}{spread} ({fmean(seed.minutes for seed in seeds):.1f} min)"


def _estimate(verdict: dict[str, Any]) -> str:
    low, high = verdict["range"]
    return f"{verdict['estimated_dice']:.0f} ({low:.0f} to {high:.0f}), {verdict['result']}"


def _honesty(runs: Sequence[dict[str, Result]]) -> Iterator[str]:
    """How far the estimates can be believed."""
    own = [run["default"] for run in runs]
    errors = [result.verdict["estimated_dice"] - result.dice for result in own]
    within = sum(result.verdict["range"][0] <= result.dice <= result.verdict["range"][1] for result in own)
    yield f"The default's estimate is off by {fmean(map(abs, errors)):.1f} on average, and at most {max(errors):+.1f}."
    yield f"The truth lies within its range in {within} of {len(own)} runs."
    yield f"The median of its rankings is {median(result.ranking for result in own):.2f}."
    pairs = [(run["default"], run["none"]) for run in runs if "none" in run]
    right = [
        (a.dice > b.dice) == (a.verdict["estimated_dice"] > b.verdict["estimated_dice"])
        for a, b in pairs
        if abs(a.dice - b.dice) >= CLEARLY_BETTER
    ]
    if right:
        yield f"Of {len(right)} clearly unequal pairs of models, it prefers the better in {sum(right)}."


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="the folder that holds the pairs' folders, such as abdomen/ and nuclei/"
    )
    parser.add_argument("--out", type=Path, required=True, help="the same command resumes, and a second copy helps")
    budget = parser.add_mutually_exclusive_group(required=True)
    budget.add_argument("--steps", type=int, help="for each model")
    budget.add_argument("--minutes", type=float, help="for each model, on an otherwise idle machine")
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=list(PAIRS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--split", choices=("train", "test"), default="train", help="test is for published tables")
    parser.add_argument("--set", type=assignment, nargs="+", default=[], help="ID=VALUE, for the default method")
    parser.add_argument("--default-only", action="store_true", help="leave out the references")
    options = parser.parse_args(argv)
    # A model that learned the target's training labels cannot be judged on them.
    cells = list(HEADINGS)[: 1 if options.default_only else 3 if options.split == "test" else 2]
    set_up_logging()
    folders = options.data.absolute(), options.out.absolute()
    suite = Suite(*folders, options.steps, options.split, dict(options.set), cells, options.minutes)
    try:
        for pair in options.pairs:  # first those that no other copy is working on
            for seed in options.seeds:
                with suppress(Timeout):
                    suite.run(pair, seed, timeout=0)
        table = suite.table({pair: [suite.run(pair, seed, -1) for seed in options.seeds] for pair in options.pairs})
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    write_text(suite.out / f"table-{suite.split}.md", table)
    print(table)
    return 0


if __name__ == "__main__":
    sys.exit(main())
