"""A second network for a target, which learns the model's masks afresh.

It learns the rule that all the masks follow, and not their slips. A mask that departs from that rule is probably wrong.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from scanbridge.networks import parameter_groups
from scanbridge.networks.routes import trained_part, weights_along
from scanbridge.planning.plan import JudgePlan
from scanbridge.training.phases import Phases


class JudgeRoute:
    """One more route of the network, with an optimiser of its own."""

    def __init__(
        self, network: nn.Module, plan: JudgePlan, phases: Phases, learning_rate: float, encoder_share: float
    ) -> None:
        self.network, self.route = network, plan.route
        groups = parameter_groups(trained_part(network, self.route), learning_rate, encoder_share)
        self.optimizer = torch.optim.Adam(groups, learning_rate, fused=True)
        self.lr_scheduler = phases.judge_schedule(self.optimizer)

    @torch.no_grad()
    def start_afresh(self) -> None:
        """From the source's route, which has never seen the target. A network that can forgets all but its encoder."""
        part = trained_part(self.network, self.route)
        part.load_state_dict(weights_along(self.network, 0))
        if hasattr(part, "reset_decoder"):
            part.reset_decoder()  # type: ignore[operator]

    def stateful(self) -> dict[str, Any]:
        return {"judge_optimizer": self.optimizer, "judge_lr_scheduler": self.lr_scheduler}
