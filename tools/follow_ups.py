"""Go on from the runs that tools/suite.py has left: without the source, and with three corrected cases.

It also scores the default's first stage, and the source's own cases. docs/results.md has the result.
"""

from __future__ import annotations

import argparse
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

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
    "default": "The default",
    "first": "Its first stage",
    "source_free": "That, adapted without the source",
    "again": "The default, adapted again without the source",
    "corrected": "The default, adapted with three corrected cases",
    "source": "The default on the source",
    "plain_source": "Plain training on the source",
}


@dataclass(frozen=True)
class FollowUps:
    """Each column is a method, which gives a mean Dice. A further run gets the steps of the default's second stage."""

    suite: Suite
    pair: str

    @property
    def home(self) -> Path:
        return self.suite.out / self.pair / "seed-0"

    @property
    def target(self) -> Path:
        return self.suite.folder(PAIRS[self.pair][1])

    def default(self) -> float:
        return self._on("target", self.home / "default")

    def first(self) -> float:
        return self._on("target", self.home / "default/stages/train/bundle", self.home / "first")

    def source_free(self) -> float:
        return self._on("new", self._adapted("source_free", self.home / "default/stages/train/bundle"))

    def again(self) -> float:
        return self._on("new", self._adapted("again", self.home / "default"))

    def corrected(self) -> float:
        return self._on("new", self._adapted("corrected", self.home / "default", [f"new={self._corrections()}"]))

    def source(self) -> float:
        return self._on("source", self.home / "default", self.home / "source")

    def plain_source(self) -> float:
        return self._on("source", self.home / "none", self.home / "plain_source")

    def _on(self, domain: str, model: Path, out: Path | None = None) -> float:
        folder = self.suite.folder(PAIRS[self.pair][0]) if domain == "source" else self.target
        return result_of(model, domain, folder, self.suite.split, out or model).dice

    def _adapted(self, name: str, start: Path, sources: Sequence[str] = ()) -> Path:
        request = Request("adapt", "bridge", self.home / name, sources, [f"new={self.target}"], start, scored=False)
        if not (request.out / "bundle").exists():
            steps = read_json(self.home / "default/run.json")["steps"]["adapt-1"]
            run_training(replace(request, steps=steps))
        return request.out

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
