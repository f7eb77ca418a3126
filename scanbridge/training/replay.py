"""Replaying a network's passes as CUDA graphs.

A step of the default network launches some 700 small kernels, and Python takes three times as long to launch them as
the GPU takes to run them. A graph launches them all at once, and gives the same numbers.
"""

from __future__ import annotations

import gc
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn


class Replay:
    """Stands in for a network in training, once a step. Its logits last until the next call.

    Only a network that says that it is `replayable` may be given: it must run the same kernels for any batch of one
    shape, and never wait for the GPU.

    Args:
        trained: the part of the network that gets gradients.
    """

    def __init__(self, network: nn.Module, trained: nn.Module) -> None:
        learns = {parameter for parameter in trained.parameters() if parameter.requires_grad}
        self.network = network
        self.weights = {name: parameter for name, parameter in network.named_parameters() if parameter in learns}
        self.graphs: dict[tuple[int, ...], Callable[..., Tensor]] = {}

    def __call__(self, slabs: Tensor, route: int) -> Tensor:
        if (key := (route, *slabs.shape)) not in self.graphs:
            self.graphs.clear()  # each holds a step's memory, and a batch that has grown stays so
            self.graphs[key] = self._record(slabs, route)
        return self.graphs[key](slabs, *self.weights.values())

    def _record(self, slabs: Tensor, route: int) -> Callable[..., Tensor]:
        """Recording runs a few passes. They must leave no trace, or a resumed run would differ from an unbroken one."""

        def forward(slabs: Tensor, *weights: Tensor) -> Tensor:
            named = dict(zip(self.weights, weights, strict=True))
            return torch.func.functional_call(self.network, named, (slabs, route))  # type: ignore[no-any-return]

        # The weights' memory without their autograd nodes, which belong to a stream that cannot be recorded.
        inputs = slabs.clone(), *(weight.detach().requires_grad_() for weight in self.weights.values())
        statistics = [(buffer, buffer.clone()) for buffer in self.network.buffers()]
        uncached = torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False)
        gc.collect()  # CUDA forbids freeing an earlier graph while it records
        with (
            torch.cuda.device(slabs.device),
            torch.random.fork_rng([slabs.device]),
            uncached,
            warnings.catch_warnings(),
        ):
            # PyTorch 2.11 warms up on one side stream and records on another, and then warns of that itself.
            warnings.filterwarnings("ignore", "The AccumulateGrad node's stream")
            graph = torch.cuda.make_graphed_callables(forward, inputs, allow_unused_input=True)
        for buffer, values in statistics:
            buffer.copy_(values)
        return graph  # type: ignore[return-value]
