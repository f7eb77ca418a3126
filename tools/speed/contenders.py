"""Work that times itself, without start-up. `python -m speed.contenders NAME '[ARGUMENTS]'` prints the figure."""

from __future__ import annotations

import json
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import nibabel as nib
import numpy as np
import torch
from ignite.engine import Engine, Events

from scanbridge.api import adapt, load  # commands import all this on demand, which is not to be timed
from scanbridge.cli.commands import COMMANDS
from scanbridge.cli.parser import build_parser
from scanbridge.runs.workflow import Workflow
from speed.plain import stock_supervised_trainer

BLOCKS = 4  # timed, after one to warm up
# Each method's supervised stage, as a bundle and its configs.
SOURCE_STAGES = {
    "pnp": ("mmwhs_pnp_adanet", ["train"]),
    "bridge": ("scanbridge_segmenter", ["train", "random_appearance"]),
}


def _steps_a_second(trainer: Engine, block: int) -> float:
    times: list[float] = []
    trainer.add_event_handler(Events.ITERATION_COMPLETED(every=block), lambda: times.append(time.perf_counter()))
    trainer.run()
    return block / median(np.diff(times).tolist())


def _workflow(bundle: str, configs: Sequence[str], block: int, work: str, ids: dict[str, Any], **data: Any) -> Workflow:
    """A stage that writes nothing but its cache."""
    ids = {"steps": block * (BLOCKS + 1), "initial_bundle": None, "train#trainer#train_handlers": []} | ids
    return Workflow(bundle, configs, ids, bundle_root=Path(work) / "unwritten", output_dir=work, **data)


def supervised_slabs(source: str, target: str, work: str, method: str, stock: bool = False) -> float:
    workflow = _workflow(*SOURCE_STAGES[method], 10, work, {}, dataset_dir=source, target_dir=target)
    trainer = stock_supervised_trainer(workflow, workflow["steps"]) if stock else workflow["train#trainer"]
    return float(workflow["batch_size"] * _steps_a_second(trainer, 10))


def share_outside_network(source: str, target: str, work: str, method: str) -> float:
    """Of a whole short training, with its logs, validation and checkpoint. The loss's forward pass is outside."""
    with tempfile.TemporaryDirectory(dir=work) as folder:
        paths: dict[str, Any] = {"bundle_root": Path(folder) / "bundle", "cache_dir": Path(work) / "cache"}
        ids = {"steps": 300, "validation#interval": 300, "usual_confidence": None}
        workflow = Workflow(*SOURCE_STAGES[method], ids, dataset_dir=source, target_dir=target, **paths)
        trainer = workflow["train#trainer"]
        inside: list[float] = []

        def clocked(function: Callable) -> Callable:
            def call(*args: Any, **kwargs: Any) -> Any:
                started = time.perf_counter()
                result = function(*args, **kwargs)
                inside.append(time.perf_counter() - started)
                return result

            return call

        trainer.inferer, trainer.optimizer.step = clocked(trainer.inferer), clocked(trainer.optimizer.step)
        with mock.patch.object(torch.Tensor, "backward", clocked(torch.Tensor.backward)):
            started = time.perf_counter()
            trainer.run()
            return 1 - sum(inside) / (time.perf_counter() - started)


def joint_updates(source: str, target: str, work: str, critic_updates: int, plain: bool = False) -> float:
    ids: dict[str, Any] = {"critic_updates": critic_updates, "warmup_steps": 0}
    if plain:
        ids["train#trainer#_target_"] = "speed.plain.PlainAdversarialTrainer"
    block = max(10, critic_updates)
    workflow = _workflow(
        "mmwhs_pnp_adanet", ["train", "adapt"], block, work, ids, dataset_dir=source, target_dir=target
    )
    return _steps_a_second(workflow["train#trainer"], block) / critic_updates


def translator_steps(sources: list[str], work: str, plain: bool = False) -> float:
    # Fewer batches behind the mean Gram matrices only shorten the untimed first block.
    ids: dict[str, Any] = {"reference_batches": 0 if plain else 2}
    if plain:
        ids["train#trainer#_target_"] = "speed.plain.PlainMDTTrainer"
        ids["domain_loss#_target_"] = "speed.plain.PlainDomainLoss"
    return _steps_a_second(
        _workflow("retouch_mdt_net", ["train"], 6, work, ids, dataset_dir=sources)["train#trainer"], 6
    )


def command_seconds(*arguments: str) -> float:
    options = build_parser().parse_args(arguments)
    started = time.perf_counter()
    COMMANDS[options.command](options)
    return time.perf_counter() - started


def api_seconds(model: str, scan: str) -> float:
    """Of a loaded model's second call."""
    segment = load(model).segment
    segment(scan)
    started = time.perf_counter()
    segment(scan)
    return time.perf_counter() - started


def start_seconds(source: str, target: str, work: str) -> float:
    """All that `adapt` does before it trains, and two steps."""
    with tempfile.TemporaryDirectory(dir=work) as folder:
        started = time.perf_counter()
        adapt(source, target, Path(folder) / "run", steps=2, scored=False)
        return time.perf_counter() - started


def read_and_write_seconds(scan: str, mask: str, out: str) -> float:
    """The least that any segmenter must do. `mask` is a real one, since an empty one compresses faster."""
    voxels = np.asarray(nib.Nifti1Image.from_filename(mask).dataobj)
    started = time.perf_counter()
    image = nib.Nifti1Image.from_filename(scan)
    np.asarray(image.dataobj)
    nib.save(nib.Nifti1Image(voxels, image.affine), out)
    return time.perf_counter() - started


if __name__ == "__main__":
    print(f"figure={globals()[sys.argv[1]](*json.loads(sys.argv[2]))}")
