"""The supervised loss of PnP-AdaNet's equation 1."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from scanbridge.common.masks import IGNORED

SMOOTH = 1e-5
NEVER = -1e4  # a logit whose probability is 0. Minus infinity would turn sums into NaN.


class DiceWeightedCELoss(nn.Module):
    """Soft Dice loss plus cross-entropy, in which a class weighs 1 minus its share of the batch.

    Dice is taken over the whole batch and averaged over classes, background included. MONAI's `DiceCELoss` has fixed
    class weights only.

    Args:
        cross_entropy_weight: the paper's λ.
        balanced: False weighs all classes alike. In self-training, favouring the rare ones pushes a
            structure into the unsure voxels around it.
    """

    def __init__(self, cross_entropy_weight: float = 1.0, balanced: bool = True) -> None:
        super().__init__()
        self.cross_entropy_weight, self.balanced = cross_entropy_weight, balanced

    def forward(self, logits: Tensor, label: Tensor) -> Tensor:
        """`logits` is (batch, classes, ...) and `label` (batch, 1, ...), with channel indices or `IGNORED`."""
        log_p, label = logits.contiguous().float().flatten(2).log_softmax(dim=1), label.flatten(2).long()
        known, label = (label != IGNORED).float(), label.clamp(min=0)
        y, log_p_true = torch.zeros_like(log_p).scatter_(1, label, known), log_p.gather(1, label)
        # Each class's sums over pixels, as matrix products, which pass over memory less often than elementwise ones.
        counts, predicted = y.sum(dim=(0, 2)), (known @ log_p.exp().mT).sum(dim=(0, 1))
        overlap, log_likelihood = (torch.cat([log_p_true.exp(), log_p_true], dim=1) @ y.mT).sum(dim=0)

        dice = (2 * overlap + SMOOTH) / (predicted + counts + SMOOTH)
        class_weights = 1 - counts / counts.sum().clamp(min=1) if self.balanced else 1
        cross_entropy = -(class_weights * log_likelihood).sum() / counts.sum().clamp(min=1)
        return 1 - dice.mean() + self.cross_entropy_weight * cross_entropy


def as_labelled(logits: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
    """The logits as the batch's labels can judge them: a structure that a source does not label joins its background.

    So the loss neither rewards nor punishes finding it there (the marginal loss of Shi et al. 2021).
    """
    if "unlabelled" not in batch:
        return logits
    logits, unlabelled = logits.float(), batch["unlabelled"][(slice(None), slice(1, None), *[None] * (logits.ndim - 2))]
    background, structures = logits[:, :1], logits[:, 1:]
    background = torch.cat([background, structures.masked_fill(~unlabelled, NEVER)], dim=1).logsumexp(1, keepdim=True)
    return torch.cat([background, structures.masked_fill(unlabelled, NEVER)], dim=1)


def kernels(network: nn.Module) -> list[nn.Parameter]:
    """The convolution and linear weights, without biases and norms."""
    return [parameter for parameter in network.parameters() if parameter.ndim > 1]


def squared_weights(network: nn.Module) -> Tensor:
    """The paper's ‖W‖²."""
    return torch.stack([kernel.square().sum() for kernel in kernels(network)]).sum()
