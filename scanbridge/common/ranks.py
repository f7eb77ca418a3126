"""Training in several processes under `torchrun`. In a single process all of this does nothing.

Each rank draws batches of its own, and gradients and norm statistics are averaged every step. `DistributedDataParallel`
would do that only for a module's `forward`, while our trainers call parts of a network and update several in turn.
So a step must reach the same parameters on every rank: take a random choice among them through `from_writer`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed
from torch.nn.utils import parameters_to_vector

from scanbridge.common.errors import UserError
from scanbridge.devices import choose_device

T = TypeVar("T")

# The others wait while the writer preprocesses every scan, and NCCL's default gives up after ten minutes. A rank that
# dies is not waited for: torchrun then stops the rest.
LONGEST_WAIT = timedelta(days=1)


def join_ranks(device_name: str | None = None) -> torch.device:
    """Join `torchrun`'s other processes, and return this one's device: a GPU of its own, or the CPU."""
    if "LOCAL_RANK" not in os.environ:
        raise UserError("multi_gpu_train.json needs several processes. Start it with torchrun -m monai.bundle run.")
    # No rank falls back to the CPU on its own, since all must use one backend.
    kind = (device_name or ("cuda" if torch.cuda.is_available() else "cpu")).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise UserError(f"Several processes can train on cpu or cuda, not on {kind}. Leave out multi_gpu_train.json.")
    device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}" if kind == "cuda" else kind)
    if kind == "cuda":
        torch.cuda.set_device(device)
    if not _joined():
        backend = "nccl" if kind == "cuda" and distributed.is_nccl_available() else "gloo"  # Windows has no NCCL
        distributed.init_process_group(backend, timeout=LONGEST_WAIT)
    return device


def leave_ranks() -> None:
    distributed.barrier()
    distributed.destroy_process_group()


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank() -> int:
    return distributed.get_rank() if _joined() else 0


def rank_count() -> int:
    return distributed.get_world_size() if _joined() else 1


def is_writer() -> bool:
    """Whether this is the one process that writes logs, checkpoints and the bundle."""
    return rank() == 0


def from_writer(value: T) -> T:
    """The writer's value, on every rank. The others wait for it, and need not see its files."""
    if not _joined():
        return value
    box: list[Any] = [value]
    distributed.broadcast_object_list(box)
    return box[0]  # type: ignore[no-any-return]


@torch.no_grad()
def average(tensors: Iterable[torch.Tensor], dtype: torch.dtype = torch.float32) -> None:
    """Replace each floating-point tensor by its mean over the ranks, in one exchange."""
    floats = [tensor for tensor in tensors if tensor.is_floating_point()] if _joined() else []
    if floats:
        flat = parameters_to_vector(tensor.contiguous().to(dtype) for tensor in floats)
        distributed.all_reduce(flat)
        for tensor, total in zip(floats, flat.split([tensor.numel() for tensor in floats]), strict=True):
            tensor.copy_(total.view(tensor.shape) / rank_count())
