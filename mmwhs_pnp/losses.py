"""The adversarial losses. A critic gives high scores to what looks like the source."""

from __future__ import annotations

from torch import Tensor
from torch.nn import functional as F


def dam_loss(target_scores: Tensor) -> Tensor:
    """One critic's term of equation 6."""
    return -target_scores.float().mean()


def wasserstein_loss(source_scores: Tensor, target_scores: Tensor) -> Tensor:
    """Equations 7 and 8."""
    return target_scores.float().mean() - source_scores.float().mean()


def hinge_loss(source_scores: Tensor, target_scores: Tensor) -> Tensor:
    """Like `wasserstein_loss`, but a score that is already right by a margin of 1 earns nothing more."""
    return F.relu(1 + target_scores.float()).mean() + F.relu(1 - source_scores.float()).mean()


def logistic_loss(source_scores: Tensor, target_scores: Tensor) -> Tensor:
    """The cross-entropy of a domain classifier, as in DANN and ADDA."""
    return F.softplus(target_scores.float()).mean() + F.softplus(-source_scores.float()).mean()


def inverted_label_loss(target_scores: Tensor) -> Tensor:
    """ADDA's loss for the target's encoder: that cross-entropy, were the target the source."""
    return F.softplus(-target_scores.float()).mean()
