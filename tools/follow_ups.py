"""Go on from the runs that tools/suite.py has left: without the source, and with three corrected cases.

The corrected cases are left out of every score. docs/results.md has the result.
"""

from __future__ import annotations

import argparse
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from suite import PAIRS, Suite, result_of

from scanbridge.cli.main import set_up_logging
from scanbridge.common.files import atomic_folder, read_json, write_json
from scanbridge.data.layouts import find_domains
from scanbridge.data.mask_folder import read_review
from scanbridge.metrics.verdict import cases_to_correct
from scanbridge.model import Model
from scanbridge.runs.request import Request
from scanbridge.runs.training import run_training

HEADINGS = {
    "plain": "No adaptation",
    "source_free": "That, adapted without the source",
    "default": "The default",
    "again": "That, adapted again without the source",
    "corrected": "That, adapted with three corrected cases",
    "tuned": "That, fine-tuned on them",
}
SHARE_OF_STEPS = 0.4  # of the default's, for a further adaptation


@dataclass(frozen=True)
class FollowUps:
    """Each column is a method, which gives a mean Dice."""

    suite: Suite
    pair: str

    @property
    def home(self) -> Path:
        return self.suite.out / self.pair / "seed-0"

    @property
    def target(self) -> Path:
        return self.suite.folder(PAIRS[self.pair][1])

    def plain(self) -> float:
        return self._dice(self.home / "none")

    def source_free(self) -> float:
        return self._dice(self._adapted("source_free", self.home / "none"))

    def default(self) -> float:
        return self._dice(self.home / "default")

    def again(self) -> float:
        return self._dice(self._adapted("again", self.home / "default"))

    def corrected(self) -> float:
        return self._dice(self._adapted("corrected", self.home / "default", [f"target={self._corrections()}"]))

    def tuned(self) -> float:
        sources, start = [f"target={self._corrections()}"], self.home / "default"
        return self._dice(_trained(Request("train", "supervised", self.home / "tuned", sources, start=start)))

    def _dice(self, model: Path) -> float:
        corrected = {case.name for case in find_domains(self._corrections())[0].cases}
        result = result_of(model, "target", self.target, self.suite.split, model)
        return fmean(dice for case, dice in result.by_case.items() if case not in corrected)

    def _adapted(self, name: str, start: Path, sources: Sequence[str] = ()) -> Path:
        steps = round(SHARE_OF_STEPS * sum(read_json(self.home / "default/run.json")["steps"].values()))
        return _trained(
            Request("adapt", "bridge", self.home / name, sources, [f"target={self.target}"], start, steps=steps)
        )

    def _corrections(self) -> Path:
        """The true labels of the training cases that the verdict would ask to correct."""
        folder, masks = self.home / "corrections", self.home / "masks"
        if not folder.exists():
            cases = {case.name: case for case in find_domains(self.target)[0].part("train")}
            Model(self.home / "default").segment_files([case.image for case in cases.values()], masks, "target")
            with atomic_folder(folder) as scratch:
                write_json(scratch / "dataset.json", {"labels": read_json(self.target / "dataset.json")["labels"]})
                for case in map(cases.__getitem__, cases_to_correct(read_review(masks))):
                    for part, file in (("images", case.image), ("labels", case.label)):
                        (scratch / part).mkdir(exist_ok=True)
                        shutil.copyfile(str(file), scratch / part / Path(str(file)).name)
        return folder


def _trained(request: Request) -> Path:
    if not (request.out / "bundle").exists():
        run_training(replace(request, scored=False))
    return request.out


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="as for the suite")
    parser.add_argument("--suite", type=Path, required=True, help="the suite's --out")
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=[pair for pair in PAIRS if "retina" not in pair])
    parser.add_argument("--columns", nargs="+", choices=HEADINGS, default=list(HEADINGS))
    parser.add_argument("--split", choices=("train", "test"), default="train", help="test is for published tables")
    options = parser.parse_args(argv)
    set_up_logging()
    suite = Suite(options.data.absolute(), options.suite.absolute(), 0, options.split, {})
    lines = [["Pair", *map(HEADINGS.__getitem__, options.columns)], ["---"] * (len(options.columns) + 1)]
    for pair in options.pairs:
        lines.append([pair, *(f"{getattr(FollowUps(suite, pair), column)():.1f}" for column in options.columns)])
    print("\n".join(f"| {' | '.join(line)} |" for line in lines))


if __name__ == "__main__":
    main()
