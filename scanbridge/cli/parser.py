"""The command line's options. Nothing heavy is imported here, so that `--help` is instant."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from scanbridge import __version__
from scanbridge.runs.methods import PRESETS, methods_of

DATA = "a folder of scans and their labels, a CSV list or a MONAI datalist, as PATH or NAME=PATH"
CHANNELS = "the channels to use, by name or by number from 0, or grey for colour pictures (default: all)"
MODEL = "a run, a bundle folder or zip, a pretrained model's name, or hf://owner/name"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")


def _number(kind: Callable[[str], float], above: float, below: float = math.inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not above < kind(text) < below:
            raise argparse.ArgumentTypeError(f"{text} is out of range")
        return kind(text)

    return number


def assignment(text: str) -> tuple[str, Any]:
    """`ID=VALUE`, where the value is JSON, or else plain text."""
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not ID=VALUE")
    try:
        return name, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        return name, value


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: a GPU if there is one)")
    _add_trust(parser)


def _add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trust", action="store_true", help="import a network that is not built in")


def _add_list(parser: argparse.ArgumentParser, option: str, metavar: str, text: str, required: bool = False) -> None:
    parser.add_argument(option, nargs="+", action="extend", metavar=metavar, help=text, required=required)


def _add_rename(parser: argparse.ArgumentParser) -> None:
    _add_list(parser, "--rename", "OLD=NEW", "read the data's structure OLD as NEW")


def _add_set(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("--set", type=assignment, nargs="+", action="extend", default=[], metavar="ID=VALUE", help=text)


def _add_budget(parser: argparse.ArgumentParser, default: str) -> None:
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=_number(float, 0), help=f"rough time for the whole command ({default})")
    budget.add_argument("--steps", type=_number(int, 0), help="training steps over all stages; repeats exactly")
    parser.add_argument("--seed", type=_number(int, -1, 2**32), default=0)


def _add_training(parser: argparse.ArgumentParser, command: str) -> None:
    methods = methods_of(command)
    default = next(iter(methods))
    labelled = methods[default].needs_labels
    listed = ", ".join(f"{name} ({method.about})" for name, method in methods.items())
    parser.add_argument("--method", default=default, help=f"{listed}. The default is {default}")
    needed = methods[default].without_source is None
    optional = (
        "" if needed else ". With --from it may be left out. Corrected cases of a target go by that target's NAME"
    )
    _add_list(parser, "--source", "DATA", f"{'labelled scans' if labelled else 'scans'}: {DATA}{optional}", needed)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="RUN", help="the run folder; an unfinished one resumes"
    )
    parser.add_argument("--from", dest="start", metavar="MODEL", help="go on from this model, or fine-tune its target")
    _add_budget(parser, "default on a CPU: 30" + ", or 10 without --source" * (not needed))
    parser.add_argument("--preset", choices=PRESETS, help="sizes and settings (default: by hardware)")
    parser.add_argument("--network", help="a built-in network's name, or the import path of your own")
    if labelled:
        parser.add_argument("--encoder", metavar="FILE", help="ImageNet weights to start from: a file, or a hub name")
        _add_list(parser, "--labels", "NAME", "structures to segment, by name or value, or all")
        _add_rename(parser)
    _add_list(parser, "--channels", "NAME", CHANNELS)
    _add_list(parser, "--test-cases", "CASE", "cases to hold out")
    parser.add_argument("--fold", metavar="K/N", help="for cross-validation, hold out fold K of N, by patient")
    parser.add_argument("--plan", type=Path, metavar="FILE", help="JSON that overrides any part of the plan")
    _add_set(parser, "set a config id in all stages, or in one as STAGE.ID")
    _add_device(parser)


def build_parser() -> Parser:
    parser = Parser(prog="scanbridge", description="Label on one scanner, segment on another. For research only.")
    parser.add_argument("--version", action="version", version=f"scanbridge {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str) -> Parser:
        return commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")

    demo = command("demo", "make synthetic scans, adapt from one kind to another, and report")
    demo.add_argument("phantom", nargs="?", choices=("heart", "oct"), default="heart")
    demo.add_argument("--out", type=Path, required=True, metavar="DIR")
    _add_budget(demo, "default: a fixed number of steps")
    demo.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: a GPU if there is one)")

    command("models", "list the pretrained models, with what they take and how they score")

    check = command("check", "say what is in data folders, and what is wrong with them")
    check.add_argument("data", nargs="+", metavar="DATA", help=DATA)
    check.add_argument("--list", type=Path, metavar="CSV", help="write the cases as a list, to edit and give as DATA")
    check.add_argument(
        "--sheet", type=Path, metavar="PNG", help="draw the scans as the network will see them; give the source first"
    )
    _add_list(check, "--channels", "NAME", f"for the sheet, {CHANNELS}")
    _add_rename(check)

    train = command("train", "train on labelled scans")
    _add_training(train, "train")

    adapt = command("adapt", "train on a labelled source, and adapt to unlabelled targets")
    _add_training(adapt, "adapt")
    _add_list(adapt, "--target", "DATA", "scans to adapt to; labels there serve for scores only", required=True)
    adapt.add_argument("--baseline", metavar="MODEL", help="the report's model before adaptation")

    translator = command("train-translator", "learn to give scans another scanner's look; needs no labels")
    _add_training(translator, "train-translator")
    _add_list(translator, "--target", "DATA", "looks to learn; with several sources, theirs are learned too")

    segment = command("segment", "write a mask for each scan, with a preview, volumes and a confidence")
    segment.add_argument("--uncertainty", action="store_true", help="also write a map of where each mask is unsure")
    segment.add_argument(
        "--format",
        choices=("dicom-seg", "rtstruct", "separate"),
        help="also write each mask as a DICOM object, which carries the patient's identity, or one file per structure",
    )
    translate = command("translate", "write scans in other domains' looks, with their labels")
    _add_list(translate, "--to", "NAME", "the domains to translate to (default: all others)")
    for each in (segment, translate):
        each.add_argument("model", metavar="MODEL", help=MODEL)
        each.add_argument("inputs", nargs="+", metavar="INPUT", help="a scan, a DICOM series, or a folder of those")

    evaluate = command("evaluate", "score a segmenter or masks against labels, or a translator against real scans")
    evaluate.add_argument(
        "paths", nargs="+", metavar="[MODEL...] DATA", help=f"{MODEL}, or the runs of several folds; then data"
    )
    _add_rename(evaluate)
    evaluate.add_argument("--predictions", type=Path, metavar="DIR", help="score these masks, in place of a MODEL")
    evaluate.add_argument("--split", choices=("test", "train", "validation", "all"), default="test")
    _add_set(evaluate, "set an id of the evaluate config, such as inception=FILE")
    _add_list(evaluate, "--labels", "NAME", "with --predictions: the structures to score")

    for each in (segment, translate, evaluate):
        each.add_argument("--out", type=Path, required=True, metavar="DIR")
        each.add_argument("--domain", metavar="NAME", help="the model's domain that the scans belong to")
        _add_device(each)

    export = command("export", "write a model for others to use, or publish it")
    export.add_argument("model", metavar="MODEL", help=MODEL)
    export.add_argument("--out", required=True, metavar="PATH", help="a new folder or zip, or hf://owner/name")
    export.add_argument(
        "--format",
        choices=("folder", "zip", "onnx", "standalone"),
        help="default: zip for a .zip, else folder; standalone runs with MONAI alone",
    )
    export.add_argument("--domain", metavar="NAME", help="of a standalone bundle; default: the one last adapted to")
    export.add_argument("--public", action="store_true", help="let anyone download it from the hub")
    _add_trust(export)

    label = command("label", "serve a model to 3D Slicer through MONAI Label, on this machine only")
    label.add_argument("model", metavar="MODEL", help=MODEL)
    label.add_argument("studies", type=Path, metavar="SCANS", help="a folder of scan files; corrections go in it too")
    label.add_argument("--out", type=Path, required=True, metavar="APP", help="for the app and its fine-tuned models")
    label.add_argument("--port", type=_number(int, 0, 2**16), default=8000)
    label.add_argument("--domain", metavar="NAME", help="the model's domain that all the scans belong to")
    _add_device(label)
    return parser
