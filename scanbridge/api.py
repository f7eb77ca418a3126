"""The commands as Python functions. docs/python.md shows them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scanbridge.applying import Segmenter as Segmenter
from scanbridge.common.errors import UserError
from scanbridge.common.files import PathLike, read_json
from scanbridge.data.layouts import DataArgument, as_list
from scanbridge.folds import score_folds
from scanbridge.model import Model
from scanbridge.runs.request import Request
from scanbridge.runs.training import run_training


def load(model: PathLike, device: str | None = None, trust: bool = False) -> Model:
    """A run, a bundle folder or zip, a pretrained model's name, or `hf://owner/name`."""
    return Model(model, device, trust).ready()


def adapt(
    source: DataArgument = None,
    target: DataArgument = None,
    out: PathLike | None = None,
    method: str = "bridge",
    **options: Any,
) -> Model:
    """Run or resume `scanbridge adapt`. The `options` are the fields of `Request`, such as `minutes` or `steps`.

    With `start=MODEL` it needs no `source`.
    """
    if not target:
        raise UserError("No target was given. Name the folder of scans to adapt to.")
    if out is None:
        raise UserError("No out was given. Name a folder for the run.")
    return _trained(Request("adapt", method, Path(out), as_list(source), as_list(target), **options))


def train(source: DataArgument, out: PathLike, **options: Any) -> Model:
    """Run or resume `scanbridge train`. With `start=MODEL` and a target's labels, it fine-tunes."""
    return _trained(Request("train", "supervised", Path(out), as_list(source), **options))


def train_translator(
    source: DataArgument, target: DataArgument, out: PathLike, method: str = "mdt", **options: Any
) -> Model:
    """Run or resume `scanbridge train-translator`."""
    return _trained(Request("train-translator", method, Path(out), as_list(source), as_list(target), **options))


def evaluate_folds(runs: Sequence[PathLike], data: DataArgument, out: PathLike, **options: Any) -> dict[str, Any]:
    """Pool the runs of several `fold`s, as `scanbridge evaluate` does. The `options` are `domain` and `rename`."""
    score_folds([Model(run, translator=False) for run in runs], data, Path(out), **options)
    return read_json(Path(out) / "metrics.json")


def _trained(request: Request) -> Model:
    run_training(request)
    return Model(request.out, request.device, request.is_trusted)
