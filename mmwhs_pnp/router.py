"""Plug-and-play adaptation modules and the domain router (section II-B), for any 2D segmentation network."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from monai.networks import eval_mode
from torch import Tensor, nn

from scanbridge.common.errors import UserError, suggestion
from scanbridge.planning.catalogue import USUAL_STRIDE


class PlugAndPlay(nn.Module):
    """Route 0 is `source`. Route `n` replaces its stages up to and including `depth` with adaptation module `n`.

    Args:
        source: takes slabs and returns logits.
        stages: the names of submodules, in the order in which they run. The critics can tap each one's output.
        targets: how many domain adaptation modules (DAMs) to hold.
        widths: each stage's channels, and those of `logits`. By default they are measured.
    """

    def __init__(
        self,
        source: nn.Module,
        stages: Sequence[str],
        in_channels: int,
        targets: int = 0,
        depth: str | None = None,
        widths: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__()
        self.source, self.stages, self.dams, self.depth = source, list(stages), nn.ModuleList(), depth or stages[-1]
        if widths is None:
            with eval_mode(self):
                outputs = self.features(torch.zeros(1, in_channels, 2 * USUAL_STRIDE, 2 * USUAL_STRIDE))
            widths = {name: output.shape[1] for name, output in outputs.items()}
        self.widths = dict(widths)
        for route in range(1, targets + 1):
            self.plug_in(route)

    def plug_in(self, route: int, depth: str | None = None) -> PlugAndPlay:
        """Give a route a fresh DAM: a copy of the source's stages up to and including `depth`."""
        depth = depth or self.depth
        if depth not in self.stages:
            raise UserError(f"The adaptation depth {depth!r} is not a stage. {suggestion(depth, self.stages)}")
        if not 1 <= route <= len(self.dams) + 1:
            raise UserError(f"Target {route} cannot be adapted before target {len(self.dams) + 1}.")
        front = self.stages[: self.stages.index(depth) + 1]
        # A module's own name may hold no dot.
        dam = copy.deepcopy(nn.ModuleDict({name.replace(".", "/"): self.source.get_submodule(name) for name in front}))
        self.dams = nn.ModuleList([*self.dams[: route - 1], dam, *self.dams[route:]])
        if len({len(self.dam(other)) for other in range(1, len(self.dams) + 1)}) > 1:
            raise UserError(f"The model's other targets are not adapted at depth {depth!r}. Use one depth for all.")
        return self

    def dam(self, route: int) -> nn.ModuleDict:
        """The adaptation module of a target's route."""
        if not 1 <= route <= len(self.dams):
            raise ValueError(f"Route {route} has no adaptation module: this network has {len(self.dams)}.")
        return self.dams[route - 1]  # type: ignore[return-value]

    def features(self, slabs: Tensor, route: int = 0) -> dict[str, Tensor]:
        """Every stage's output along a route, by stage name, and `logits`."""
        outputs: dict[str, Tensor] = {}

        def note(name: str, stage: nn.Module, inputs: Any, output: Tensor) -> None:
            outputs[name] = output

        with ExitStack() as undo:
            for name, stage in zip(self.stages, self.dam(route).values() if route else (), strict=False):
                undo.callback(self.source.set_submodule, name, self.source.get_submodule(name))
                self.source.set_submodule(name, stage)
            for name in self.stages:
                undo.enter_context(self.source.get_submodule(name).register_forward_hook(partial(note, name)))
            outputs["logits"] = self.source(slabs)
        return outputs

    def forward(self, slabs: Tensor, route: int = 0) -> Tensor:
        return self.features(slabs, route)["logits"]
