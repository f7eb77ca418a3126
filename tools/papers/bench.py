"""Training and scoring the cells of a table, each an ordinary run that resumes."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from filelock import FileLock, Timeout

from scanbridge.common.errors import DivergedError, DownloadError, UserError, suggestion
from scanbridge.common.files import file_name, read_json, write_json
from scanbridge.data.dataset import Domain
from scanbridge.data.splits import with_test_part
from scanbridge.installed import BUNDLES
from scanbridge.model import Model
from scanbridge.runs.folder import RunFolder
from scanbridge.runs.methods import stages_of
from scanbridge.runs.request import Request
from scanbridge.runs.training import run_training
from scanbridge.runs.workflow import Workflow

TRANSLATORS = {"CycleGAN": "cyclegan", "StarGAN v2": "stargan2", "AdaIN": "adain", "StyleBank": "stylebank"}
TRANSLATORS |= {"Histogram matching": "histogram", "MDT-Net": "mdt"}
# What leaves one row empty, rather than stopping all.
NOT_RUN = {DownloadError: "its pretrained weights could not be downloaded", DivergedError: "it diverged"}

logger = logging.getLogger("scanbridge")


def labelled_hold_out(domain: Domain) -> list[str]:
    """What a source would hold out of its training part. As a target it would hold out nothing."""
    tested = with_test_part(domain, (), use_labels=True).part("test")
    return [case.name for case in tested if case.label and case not in domain.cases]


@dataclass(frozen=True, eq=False)
class Cell:
    """One model, which is scored on the test cases of all its `sources` and `targets`.

    Attributes:
        sources, targets: each as `NAME=PATH`.
        keeps: the ids that make it what it is, which `--set` leaves alone.
        share: of a cell's budget. A source segmenter gets half, and what goes on from it the other half.
        base: the cell whose steps it takes, in the stages that both have. An equal first stage is trained once.
        translator: the cell whose translations of the sources are further sources.
        options: further fields of its `Request`.
    """

    name: str
    command: str
    method: str
    sources: Sequence[str]
    targets: Sequence[str] = ()
    ids: Mapping[str, Any] = field(default_factory=dict)
    keeps: Sequence[str] = ()
    share: float = 1.0
    base: Cell | None = None
    translator: Cell | None = None
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Bench:
    out: Path
    ids: Mapping[str, Any]
    minutes: float | None
    steps: int | None
    seeds: Sequence[int]
    preset: str
    device: str | None
    rows: Sequence[str] | None
    results: dict[tuple[str, int], dict[str, Any]] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        known = {name for config in BUNDLES.glob("*/configs/*.json") for name in read_json(config)}
        if unknown := sorted(self.ids.keys() - known):
            raise UserError(f"--set {unknown[0]}: no config has such an id. {suggestion(unknown[0], known)}")

    @property
    def budget(self) -> str:
        amount = f"{self.minutes:g} minutes" if self.minutes else f"{self.steps or 'the default'} steps"
        settings = "".join(f", `{name}={value}`" for name, value in self.ids.items() if not os.path.exists(str(value)))
        return f"Preset `{self.preset}`{settings}, {amount} a cell, seeds {', '.join(map(str, self.seeds))}."

    def wanted(self, rows: Mapping[str, Any]) -> dict[str, Any]:
        words = [word.casefold() for word in self.rows or [""]]
        return {name: row for name, row in rows.items() if any(word in name.casefold() for word in words)}

    def folder(self, cell: Cell, seed: int | None = None) -> Path:
        return self.out / "cells" / file_name(cell.name) / f"seed-{self.seeds[0] if seed is None else seed}"

    def run(self, cells: Iterable[Cell]) -> None:
        """A second copy of the command takes the cells that this one is not working on, and so shares the work."""
        jobs = [(cell, seed) for cell in cells for seed in self.seeds]
        for timeout in (0, -1):
            for cell, seed in jobs:
                with suppress(Timeout):
                    self._finish(cell, seed, timeout)

    def metrics(self, cell: Cell) -> list[dict[str, Any]]:
        """Each seed's `metrics.json`. Empty if any failed, since the others alone would flatter the method."""
        return [] if cell.name in self.not_run else [self.results[cell.name, seed] for seed in self.seeds]

    def steps_taken(self, *cells: Cell) -> str:
        """Each stage's steps, as the mean over cells and seeds. With them a timed table repeats on another machine."""
        runs = [self._steps(cell, seed).values() for cell in cells for seed in self.seeds]
        return " + ".join(f"{fmean(stage):.0f}" for stage in zip(*runs, strict=True))

    def _steps(self, cell: Cell, seed: int) -> dict[str, int]:
        return dict((RunFolder(self.folder(cell, seed) / "run").record() or {})["steps"])

    def _finish(self, cell: Cell, seed: int, timeout: int) -> None:
        for earlier in filter(None, (cell.base, cell.translator)):
            self._finish(earlier, seed, timeout)
            if earlier.name in self.not_run:
                self.not_run[cell.name] = self.not_run[earlier.name]
        if (cell.name, seed) in self.results or cell.name in self.not_run:
            return
        folder = self.folder(cell, seed)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock", timeout=timeout):
            logger.info("\n=== %s, seed %d", cell.name, seed)
            try:
                run_training(self._request(cell, seed))  # which also refuses a changed budget
            except (DownloadError, DivergedError) as error:
                self.not_run[cell.name] = NOT_RUN[type(error)]
                return
            self.results[cell.name, seed] = self._scores(cell, folder)

    def _request(self, cell: Cell, seed: int) -> Request:
        stages = stages_of(cell.command, cell.method, self.preset, len(cell.targets))
        ids = self._known([Workflow(stage.bundle, stage.configs) for stage in stages]) | dict(cell.ids)
        ids = {name: value for name, value in ids.items() if name not in cell.keeps}
        if cell.base:
            taken = self._steps(cell.base, seed)
            ids |= {f"{stage.name}.steps": taken[stage.title] for stage in stages if stage.title in taken}
        fixed = all(f"{stage.name}.steps" in ids for stage in stages if stage.trains)
        budget: dict[str, Any] = {
            "minutes": None if fixed else self.minutes and self.minutes * cell.share,
            "steps": None if fixed else self.steps and max(1, round(self.steps * cell.share)),
        }
        if not (self.minutes or self.steps):  # on a CPU, a run without a budget would take 15 minutes
            own = {f"{s.name}.steps": Workflow(s.bundle, s.configs)["steps"] for s in stages if s.trains}
            ids = own | ids
        sources = [*cell.sources, *(self.translations(cell.translator, seed) if cell.translator else ())]
        how: dict[str, Any] = {"preset": self.preset, "seed": seed, "device": self.device, "overrides": ids}
        how |= {"shared": self.out / "shared", "scored": False, **budget, **cell.options}
        return Request(cell.command, cell.method, self.folder(cell, seed) / "run", sources, cell.targets, **how)

    def _known(self, workflows: Sequence[Workflow]) -> dict[str, Any]:
        return {name: value for name, value in self.ids.items() if any(name in each for each in workflows)}

    def _scores(self, cell: Cell, folder: Path) -> dict[str, Any]:
        scores, configs = folder / "scores", ["inference", "evaluate"]
        if not (scores / "metrics.json").exists():
            model = Model(folder / "run", self.device)
            ids, data = self._known([Workflow(model.plan.bundle, configs)]), [*cell.sources, *cell.targets]
            if model.plan.is_translator:
                model.run(configs, ids, dataset_dir=data, output_dir=scores)
            else:  # one by one, since two domains' cases may have the same names
                parts = []
                for domain in data:
                    name = file_name(domain.partition("=")[0])
                    places = {"output_dir": scores / name, "mask_dir": folder / "masks" / name}
                    model.run(configs, ids, dataset_dir=domain, announce=False, **places)
                    parts.append(read_json(scores / name / "metrics.json"))
                summary = {name: table for part in parts for name, table in part["summary"].items()}
                write_json(
                    scores / "metrics.json", {"summary": summary, "cases": [c for p in parts for c in p["cases"]]}
                )
        return read_json(scores / "metrics.json")

    def translations(self, translator: Cell, seed: int) -> list[Path]:
        """A folder for each direction, with all the sources' cases and labels."""
        folder = self.folder(translator, seed)
        with FileLock(folder / ".translating"):
            if not (folder / "is-translated").exists():
                for source in translator.sources:
                    name, _, path = source.partition("=")
                    values = {"dataset_dir": path, "domain": name, "output_dir": folder / "translated"}
                    Model(folder / "run", self.device).run(["inference"], None, **values)
                (folder / "is-translated").touch()
        return sorted((folder / "translated").glob("[!.]*/"))
