"""Choosing among GPUs that are only simulated."""

import pytest
import torch
from torch import distributed
from torch.overrides import TorchFunctionMode

from scanbridge import devices
from scanbridge.common.errors import UserError
from scanbridge.common.ranks import join_ranks


class Gpu(TorchFunctionMode):
    """Any GPU allocates. Only one that PyTorch has kernels for also computes."""

    def __init__(self, has_kernels):
        super().__init__()
        self.has_kernels = has_kernels

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if str(kwargs.get("device")).startswith("cuda"):
            if not self.has_kernels and function is not torch.empty:
                raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore.")
            kwargs = kwargs | {"device": "cpu"}
        return function(*args, **kwargs)


@pytest.fixture(autouse=True)
def cuda_is_available(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setenv("LOCAL_RANK", "1")
    devices._default_device.cache_clear()
    yield
    devices._default_device.cache_clear()


def test_a_gpu_that_computes_is_chosen():
    with Gpu(has_kernels=True):
        assert devices.choose_device().type == "cuda"


def test_a_gpu_without_kernels_is_passed_over_with_one_warning(monkeypatch):
    warnings = []
    monkeypatch.setattr(devices.logger, "warning", lambda text, *values: warnings.append(text % values))
    with Gpu(has_kernels=False):
        assert [devices.choose_device().type for _ in range(2)] == ["cpu", "cpu"]
    (warning,) = warnings
    assert "no kernel image" in warning


@pytest.mark.parametrize("choose", [lambda: devices.choose_device("cuda:0"), join_ranks])
def test_it_is_refused_by_name_and_under_torchrun(choose):
    with Gpu(has_kernels=False), pytest.raises(UserError, match=r"no kernel image.*Use cpu"):
        choose()


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_each_rank_takes_its_own_gpu_and_a_backend_that_the_system_has(monkeypatch, has_nccl, backend):
    started = []
    monkeypatch.setattr(distributed, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(distributed, "init_process_group", lambda backend, timeout: started.append(backend))
    with Gpu(has_kernels=True):
        assert (join_ranks(), started) == (torch.device("cuda:1"), [backend])


def test_apples_gpu_is_refused_under_torchrun():
    with pytest.raises(UserError, match="not on mps"):
        join_ranks("mps")
