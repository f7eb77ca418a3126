"""Train a pretrained segmenter, score it on the test cases, and put it into bundles/pretrained with its card."""

from __future__ import annotations

import argparse
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

from scanbridge.cli.main import main as scanbridge
from scanbridge.common.files import read_json, write_json, write_text
from scanbridge.common.stored import WEIGHTS
from scanbridge.installed import BUNDLES
from scanbridge.metrics.tables import AS_SEGMENTED, format_figure
from scanbridge.model import Model
from scanbridge.networks import read_tensors, write_tensors
from scanbridge.sharing.bundle_writer import keep_licence
from scanbridge.sharing.metadata import METADATA
from scanbridge.sharing.terms import CARD, terms_of

RECIPES = read_json(Path(__file__).with_suffix(".json"))


def halve(bundle: Path) -> None:
    """In float16, two routes fit into 10 MB. Loading turns them back into float32."""
    weights = read_tensors(bundle / WEIGHTS, "")
    write_tensors({name: w.half() if w.ndim > 1 else w for name, w in weights.items()}, bundle / WEIGHTS)


def scores_of(bundle: Path, data: Path, folders: Sequence[str]) -> dict[str, Any]:
    """By domain, which each folder is named after."""
    summary = Model(bundle).evaluate([data / folder for folder in folders])["summary"]
    return {domain: scores[AS_SEGMENTED] for domain, scores in summary.items()}


def score_section(scores: dict[str, Any], name: str) -> str:
    structures = list(next(iter(scores.values()))["structures"])
    rows = [["Test cases", "Count", *map(str.capitalize, structures), "Mean"], ["---"] * (len(structures) + 3)]
    for domain, own in scores.items():
        each = [f"{own['structures'][structure]['dice']['mean']:.1f}" for structure in structures]
        rows.append([domain, str(own["mean"]["cases"]), *each, format_figure(own["mean"]["dice"])])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return (
        f"## Scores\n\nDice on each scan's own grid, with the SD over cases.\n\n{table}\n\n"
        f"Measure it on your own labelled scans with `scanbridge evaluate {name} DATA --out SCORES`.\n\n"
    )


def card(text: str, name: str, scores: dict[str, Any]) -> str:
    """The run's own card, with scores, the limits and terms of its data, and the command."""
    recipe = RECIPES["models"][name]
    data = RECIPES["data"][recipe["data"]]
    sets = [f"| {folder} | {credit} | {licence} |" for folder, (credit, licence) in data["sets"].items()]
    limits = [*data["limits"], "A high confidence is no proof of a right mask."]
    restriction = ", for non-commercial use only" * ("-NC" in data["licence"])
    terms = (
        "\n".join(["| Folder | Set | Licence |", "|---|---|---|", *sets])
        + f"\n\nEach set's own team labelled its scans. {data['copies']}\n\n"
        f"The weights are under [{data['licence']}]({RECIPES['licences'][data['licence']]}){restriction}.\n"
        "The data's licences were read in public copies and catalogues, not on the owners' own pages.\n\n"
    )
    made = f"This command made it, on one CPU thread:\n\n```sh\nscanbridge {recipe['command']} --out run\n```\n\n"
    limited = "## Limits\n\n" + "".join(f"- {limit}\n" for limit in limits) + "\n"
    text = re.sub(r"## Limits\n.*?(?=^## )", lambda _: score_section(scores, name) + limited, text, flags=re.S | re.M)
    text = text.replace("## Training\n\n", f"## Training\n\n{made}").replace("segment . ", f"segment {name} ")
    text = text.replace("## Data and licence\n\n", f"## Data and licence\n\n{terms}")
    return f"# {name}\n\n{recipe['about']}\n" + text.partition("\n")[2]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds abdomen/, heart/ and fundus/")
    parser.add_argument("name", choices=RECIPES["models"])
    parser.add_argument("--work", type=Path, required=True, help="for the run, which the same command resumes")
    options = parser.parse_args(argv)
    recipe, run = RECIPES["models"][options.name], options.work.absolute() / options.name
    data, bundle = RECIPES["data"][recipe["data"]], BUNDLES / "pretrained" / options.name
    with chdir(options.data):
        if not (run / "bundle").exists() and scanbridge([*shlex.split(recipe["command"]), "--out", str(run)]):
            return 1
    shutil.rmtree(bundle, ignore_errors=True)
    shutil.copytree(run / "bundle", bundle)
    halve(bundle)
    scores = scores_of(bundle, options.data.absolute(), list(data["sets"]))
    write_text(bundle / CARD, card((bundle / CARD).read_text(encoding="utf-8"), options.name, scores))
    keep_licence(bundle, bundle, terms_of(bundle))
    means = {f"Dice on {domain}": round(own["mean"]["dice"]["mean"], 1) for domain, own in scores.items()}
    about = {"description": recipe["about"], "eval_metrics": means, "weights_licence": data["licence"]}
    write_json(bundle / METADATA, read_json(bundle / METADATA) | about)
    return 0


if __name__ == "__main__":
    sys.exit(main())
