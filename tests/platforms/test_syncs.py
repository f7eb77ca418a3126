"""A GPU starves if a step often waits for it. The calls that would wait are counted here on a CPU."""

import inspect
from collections import Counter

import pytest
import torch
from helpers import blob_folder, translator_workflow
from ignite.engine import Events
from torch.overrides import TorchFunctionMode

from retouch_mdt.losses import gram_matrices
from scanbridge.runs.workflow import Workflow

READS = {"item", "tolist", "numpy", "cpu", "__array__", "__bool__", "__float__", "__int__", "__index__"}
SIZED_BY_VALUES = {"nonzero", "argwhere", "unique", "masked_select", "bincount", "equal", "allclose"}


class Syncs(TorchFunctionMode):
    """By line. It errs on the high side, since it cannot tell which tensors would stay on the host."""

    def __init__(self):
        super().__init__()
        self.lines = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name, caller = kwargs or {}, function.__name__, inspect.currentframe().f_back
        copies = name == "new_tensor" or (name in ("tensor", "as_tensor") and "device" in kwargs)
        moves = name == "to" and any(
            isinstance(each, torch.device | torch.Tensor) for each in (*args[1:], *kwargs.values())
        )
        indices = args[1] if name in ("__getitem__", "__setitem__") else ()
        masks = any(
            getattr(each, "dtype", None) is torch.bool for each in (indices if type(indices) is tuple else [indices])
        )
        # An optimiser keeps its count of steps on the host, and clipping moves gradients only between GPUs.
        is_harmless = any(part in caller.f_code.co_filename for part in ("optim", "clip_grad"))
        if (name in READS | SIZED_BY_VALUES or copies or moves or masks) and not is_harmless:
            self.lines[f"{caller.f_code.co_filename}:{caller.f_lineno} {name}"] += 1
        return function(*args, **kwargs)


def syncs_of_a_step(trainer, step=7):
    syncs = Syncs()
    trainer.add_event_handler(Events.ITERATION_STARTED(once=step), lambda: syncs.__enter__())
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=step), lambda: syncs.__exit__(None, None, None))
    trainer.run()
    return syncs.lines


def test_the_counter_sees_each_kind():
    values = torch.rand(3)
    with Syncs() as syncs:
        kept = values[values > 0.5].sum().item(), values.to(values.device), bool(values.any()), values * 2
    assert syncs.lines.total() == len(kept)


@pytest.mark.parametrize(
    ("bundle", "configs", "ids"),
    [
        ("scanbridge_segmenter", ["train"], {}),
        ("scanbridge_segmenter", ["train", "random_appearance"], {}),
        ("scanbridge_segmenter", ["train", "adapt"], {"initial_bundle": None}),
        ("mmwhs_pnp_adanet", ["train", "adapt"], {"initial_bundle": None, "warmup_steps": 0}),
    ],
)
def test_a_segmenters_step(tmp_path, bundle, configs, ids):
    data = {"dataset_dir": blob_folder(tmp_path / "a"), "target_dir": blob_folder(tmp_path / "b", seed=1)}
    ids = ids | {"steps": 8, "patch": 32, "train_handlers": []}
    lines = syncs_of_a_step(Workflow(bundle, configs, ids, bundle_root=tmp_path / "bundle", **data)["train#trainer"])
    assert 0 < lines.total() < 10, lines


def test_a_gpus_gram_matrices_are_the_cpus(monkeypatch):
    features, masks = torch.randn(2, 5, 8, 8), (torch.rand(2, 3, 16, 16) > 0.7).float()
    picked = gram_matrices(features, masks)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch.testing.assert_close(gram_matrices(features, masks), picked)


def test_mdt_nets_step(retina, vgg_file, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    workflow = translator_workflow(retina, vgg_file, tmp_path / "bundle", steps=8, train_handlers=[])
    lines = syncs_of_a_step(workflow["train#trainer"])
    assert 0 < lines.total() < 10, lines
