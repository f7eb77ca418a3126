"""Measure how well the scores, flags and verdicts tell the truth, on the runs that tools/suite.py has left.

docs/review.md explains them.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from scipy.stats import spearmanr
from suite import PAIRS, Suite

from scanbridge.common.errors import UserError
from scanbridge.common.files import read_json, write_json
from scanbridge.data.labels.labelling import labelling_of
from scanbridge.data.layouts import find_domains
from scanbridge.metrics.verdict import verdict_of
from scanbridge.model import Model

Row = dict[str, Any]

BODY_PARTS, FOREIGN_CASES = ("abdomen/mr", "heart/cine", "glioma/flair"), 3
# What is done to the voxels of a scan and of its label, whose last three axes run along x, y and z.
CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "as stored": lambda voxels: voxels,
    "mirrored": lambda voxels: voxels[..., ::-1, :, :].copy(),
    "half": lambda voxels: voxels[..., : voxels.shape[-1] // 2].copy(),
}


def judged_cases(model: Model, folder: Path, change: str, most: int) -> Iterator[Row]:
    (domain,) = find_domains(folder)
    cases = domain.part("train")
    labelling = labelling_of(domain, model.plan.structures, cases)
    for case in (cases[index] for index in np.random.RandomState(0).permutation(len(cases))[:most]):
        scan = case.read(None)
        truth = CHANGES[change](labelling.read(case.label, scan).volume)  # type: ignore[arg-type]
        item = model.predict(replace(scan, voxels=CHANGES[change](scan.voxels), warning=None), domain="target")
        mask = item["pred"].numpy()[0]
        pairs = [(mask == number, truth == number) for number in range(1, model.plan.classes)]
        if dices := [200 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs if a.any() or b.any()]:
            yield row_of(case.name, fmean(dices), item)


def foreign_cases(model: Model, folders: Sequence[Path]) -> Iterator[Row]:
    """Scans of other body parts, on which any mask is wrong."""
    for case in (case for folder in folders for case in find_domains(folder)[0].part("train")[:FOREIGN_CASES]):
        with suppress(UserError):  # such as an MR that is given as CT
            yield row_of(case.name, 0.0, model.predict(case.image, domain="target"))


def row_of(case: str, dice: float, item: dict[str, Any]) -> Row:
    row = {"case": case, "dice": dice, "scores": item["structure_scores"], "ml": {}}
    return row | {key: item[key] for key in ("confidence", "flags")}


def measure(suite: Suite, most: int) -> dict[str, list[Row]]:
    """By set of cases. Each set is stored, so the command resumes."""
    sets = {}
    for bundle in sorted(path for cell in ("default", "none") for path in suite.out.glob(f"*/seed-0/{cell}/bundle")):
        pair, cell, model = bundle.parts[-4], bundle.parent.name, Model(bundle)
        if "retina" in pair:
            continue
        target, geometry = suite.folder(PAIRS[pair][1]), model.plan.geometry
        changes = ["as stored"] + ["mirrored"] * (not geometry.any_angle) + ["half"] * (geometry.dimensions == 3)
        kinds = {change: judged_cases(model, target, change, most) for change in changes}
        if geometry.dimensions == 3:
            others = [suite.data / name for name in BODY_PARTS if not pair.startswith(name.partition("/")[0])]
            kinds["other body parts"] = foreign_cases(model, others)
        for kind in list(kinds)[: None if cell == "default" else 1]:
            file = bundle.with_name(f"trust {kind}.json")
            if not file.is_file():
                write_json(file, {"cases": list(kinds[kind])})
            sets[f"{suite.out.name}, {pair}, {cell}, {kind}"] = read_json(file)["cases"]
    return {name: rows for name, rows in sets.items() if rows}


def table(sets: dict[str, list[Row]]) -> str:
    lines, errors = ["| Cases | Dice | Estimate | Verdict | Spearman |", "|---|---|---|---|---|"], []
    for name, rows in sets.items():
        dices, verdict = [row["dice"] for row in rows], verdict_of(rows, {}, False)
        rank = f"{spearmanr(dices, [row['confidence'] for row in rows])[0]:.2f}" if np.std(dices) > 3 else ""
        lines.append(
            f"| {name} | {fmean(dices):.0f} | {verdict['estimated_dice']:.0f} | {verdict['result']} | {rank} |"
        )
        errors += [abs(verdict["estimated_dice"] - fmean(dices))] * name.endswith("as stored")
    cases = [row for rows in sets.values() for row in rows]
    lines += ["", f"On the scans as stored, the estimate is off by {fmean(errors):.1f} on average."]
    for title, chosen in (("under 50", lambda dice: dice < 50), ("over 80", lambda dice: dice > 80)):
        flagged = [bool(row["flags"]) for row in cases if chosen(row["dice"])]
        lines.append(f"Of {len(flagged)} cases with a Dice {title}, {sum(flagged)} are flagged.")
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="as for the suite")
    parser.add_argument("--suite", type=Path, nargs="+", required=True, help="each --out, such as of several budgets")
    parser.add_argument("--cases", type=int, default=12, help="of each target's training cases")
    options = parser.parse_args(argv)
    suites = [Suite(options.data.absolute(), out.absolute(), 0, "train", {}) for out in options.suite]
    print(table({name: rows for suite in suites for name, rows in measure(suite, options.cases).items()}))


if __name__ == "__main__":
    main()
