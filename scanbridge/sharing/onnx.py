"""A bundle's network as ONNX graphs, one for each domain."""

from __future__ import annotations

import logging
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from scanbridge.common.errors import UserError
from scanbridge.common.files import file_name
from scanbridge.networks import load_model
from scanbridge.planning.catalogue import stride_of
from scanbridge.planning.plan import Plan

TOLERANCE = 1e-3  # of the largest output


class _AlongRoute(nn.Module):
    def __init__(self, network: nn.Module, route: int) -> None:
        super().__init__()
        self.network, self.route = network, route

    def forward(self, image: Tensor, noise: Tensor | None = None) -> Tensor:
        return self.network(image, self.route, *(() if noise is None else (noise,)))  # type: ignore[no-any-return]


def add_onnx(bundle: Path, trust: bool) -> None:
    """Write `onnx/<domain>.onnx`: for a segmenter's domains, and for those that a translator translates to."""
    plan, network = Plan.of_bundle(bundle), load_model(bundle, trust)
    (bundle / "onnx").mkdir()
    graphs: dict[int, bytes] = {}
    routes = [(domain.name, domain.route) for domain in plan.domains if domain.route or not plan.is_translator]
    routes += [] if plan.locator_route is None else [("locator", plan.locator_route)]
    for name, route in routes:
        if route not in graphs:
            graphs[route] = _graph(_AlongRoute(network, route).eval(), plan)
        path = bundle / "onnx" / f"{file_name(name)}.onnx"
        if path.exists():
            raise UserError(f"Two domains would both be written as {path.name}. Rename one in plan.json.")
        path.write_bytes(graphs[route])


def _inputs(module: _AlongRoute, plan: Plan, *sizes: int) -> dict[str, Tensor]:
    """A network that draws noise takes it as an input here, so that its result can be repeated."""
    batch, rows, columns = sizes
    shape, generator = (rows * stride_of(plan), columns * stride_of(plan)), torch.Generator().manual_seed(0)
    inputs = {"image": torch.rand(batch, plan.in_channels, *shape, generator=generator)}
    if channels := getattr(module.network, "noise_channels", 0):
        inputs["noise"] = torch.randn(batch, channels, *shape, generator=generator)
    return inputs


@torch.no_grad()
def _graph(module: _AlongRoute, plan: Plan) -> bytes:
    """The graph for any batch and size, once ONNX Runtime agrees with PyTorch on another size than was traced."""
    example, other = _inputs(module, plan, 2, 4, 5), _inputs(module, plan, 3, 6, 3)
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            tuple(example.values()),
            input_names=list(example),
            output_names=["pred"],
            dynamic_shapes=[free] * len(example),
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    graph: bytes = model.SerializeToString()

    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    (theirs,), ours = session.run(None, {name: x.numpy() for name, x in other.items()}), module(**other).numpy()
    if not np.abs(theirs - ours).max() <= TOLERANCE * np.abs(ours).max():
        raise UserError(f"The network {plan.network.name!r} gives other results in ONNX. Export it as a bundle.")
    return graph
