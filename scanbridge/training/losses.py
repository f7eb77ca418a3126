"""The supervised loss of PnP-AdaNet's equation 1."""

from __future__ import annotations

import torch
from torch import Tensor, nn

SMOOTH = 1e-5
UNSURE = -1  # in a pseudo-label: the voxel enters no loss


class DiceWeightedCELoss(nn.Module):
    """Soft Dice loss plus cross-entropy, in which a class weighs 1 minus its share of the batch.

    Dice is taken over the whole batch and averaged over classes, background included. MONAI's `DiceCELoss` has fixed
    class weights only.

    Args:
        cross_entropy_weight: the paper's λ.
    """

    def __init__(self, cross_entropy_weight: float = 1.0) -> None:
        super().__init__()
        self.cross_entropy_weight = cross_entropy_weight

    def forward(self, logits: Tensor, label: Tensor) -> Tensor:
        """`logits` is (batch, classes, ...) and `label` (batch, 1, ...), with channel indices."""
        log_p = logits.float().contiguous().log_softmax(dim=1)
        known = (label != UNSURE).float()
        p, y = log_p.exp() * known, torch.zeros_like(log_p).scatter_(1, label.long().clamp(min=0), known)
        pixels = (0, *range(2, y.ndim))
        counts = y.sum(pixels)

        dice = (2 * (p * y).sum(pixels) + SMOOTH) / (p.sum(pixels) + counts + SMOOTH)
        class_weights = 1 - counts / counts.sum().clamp(min=1)
        cross_entropy = -(class_weights * (y * log_p).sum(pixels)).sum() / counts.sum().clamp(min=1)
        return 1 - dice.mean() + self.cross_entropy_weight * cross_entropy


def kernels(network: nn.Module) -> list[nn.Parameter]:
    """The convolution and linear weights, without biases and norms."""
    return [parameter for parameter in network.parameters() if parameter.ndim > 1]


def squared_weights(network: nn.Module) -> Tensor:
    """The paper's ‖W‖²."""
    return torch.stack([kernel.square().sum() for kernel in kernels(network)]).sum()
