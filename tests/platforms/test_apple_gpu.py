"""Work that runs on the chosen device is traced on the CPU, and held against PyTorch's own table of MPS kernels."""

from functools import cache
from importlib import resources

import numpy as np
import pytest
import torch
import yaml
from helpers import translator_workflow
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from scanbridge.runs.methods import stages_of
from scanbridge.runs.workflow import Workflow
from scanbridge.transforms.appearance import RandAppearanced


@cache
def without_mps_kernel():
    table = (resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text(encoding="utf-8")
    entries = {entry["func"].partition("(")[0]: entry for entry in yaml.load(table, yaml.CSafeLoader)}

    def backends(entry):
        delegate = entries.get(entry.get("structured_delegate"), {})
        return {
            key.strip() for each in (entry, delegate) for keys in each.get("dispatch", {}) for key in keys.split(",")
        }

    served = {"MPS", "CompositeExplicitAutograd", "CompositeImplicitAutograd"}
    return {name for name, entry in entries.items() if "CPU" in backends(entry) and not served & backends(entry)}


class AppleGpu(TorchDispatchMode):
    """Notes each operation that MPS would refuse."""

    def __init__(self):
        super().__init__()
        self.refused = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        name = operation.name().removeprefix("aten::")
        if name in without_mps_kernel():
            self.refused.add(name)
        # `lift_fresh` only wraps a NumPy array, which is still on the CPU.
        if name != "lift_fresh" and any(getattr(x, "dtype", None) is torch.float64 for x in tree_leaves(result)):
            self.refused.add(f"{name} in float64")
        if name == "_adaptive_avg_pool2d" and any(np.remainder(args[0].shape[-2:], args[1])):
            self.refused.add(f"{name} to a size that does not divide its input's")
        return result


def refused_in_steps(workflow, steps):
    trainer = workflow["train#trainer"]
    with AppleGpu() as gpu:
        for number in range(1, steps + 1):
            trainer.step(number, np.random.RandomState(number))
    return gpu.refused


def test_the_simulation_refuses_what_mps_does():
    with AppleGpu() as gpu:
        torch.ones(3).take(torch.tensor([0])).double()
    assert gpu.refused == {"take", "_to_copy in float64"}


def test_every_change_of_appearance_runs():
    batch = {"image": torch.rand(1, 3, 8, 8), "label": torch.randint(3, (1, 3, 8, 8))}
    with AppleGpu() as gpu:
        RandAppearanced(1, 1, 1, 1, 1)(batch)
    assert not gpu.refused


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bridge", "pnp", "adabn", "dann", "adda"])
def test_every_stage_of_adaptation_runs(heart, tmp_path, method):
    values = {"dataset_dir": heart / "mr_train", "target_dir": heart / "ct_train", "cache_dir": tmp_path / "cache"}
    for stage in stages_of("adapt", method, "cpu", 1):
        ids = {"steps": 8, "patch": 32, "batch_size": 2, "amp": False}
        workflow = Workflow(stage.bundle, stage.configs, ids, bundle_root=tmp_path / stage.name, **values)
        assert not refused_in_steps(workflow, 8)
        workflow["bundle_writer"].write()
        values["initial_bundle"] = tmp_path / stage.name


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mdt", "mdt-direct", "mdt-bank", "cyclegan", "stargan2", "adain", "stylebank"])
def test_every_translator_trains(retina, vgg_file, tmp_path, method):
    (stage,) = stages_of("train-translator", method, "cpu", 0)
    ids = {"steps": 3, "amp": False} | ({"network_args": {"encoder": [8] * 4}} if method == "adain" else {})
    assert not refused_in_steps(translator_workflow(retina, vgg_file, tmp_path / "model", stage.configs, **ids), 3)
