from math import log

import pytest
import torch
from torch import nn

from scanbridge.training.losses import DiceWeightedCELoss, squared_weights


def test_hybrid_loss_matches_a_value_worked_by_hand():
    foreground = torch.tensor([0.2, 0.4, 0.1, 0.7])
    logits = torch.stack([1 - foreground, foreground]).log().view(1, 2, 2, 2)
    label = torch.tensor([0, 0, 0, 1]).view(1, 1, 2, 2)
    dice = (2 * 2.3 / (2.6 + 3) + 2 * 0.7 / (1.4 + 1)) / 2
    cross_entropy = -(0.25 * (log(0.8) + log(0.6) + log(0.9)) + 0.75 * log(0.7)) / 4
    assert DiceWeightedCELoss()(logits, label).item() == pytest.approx(1 - dice + cross_entropy, abs=1e-5)
    assert DiceWeightedCELoss(0)(logits, label).item() == pytest.approx(1 - dice, abs=1e-5)


def test_l2_counts_kernels_only():
    network = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2))
    for parameter in network.parameters():
        nn.init.constant_(parameter, 0.5)
    assert squared_weights(network).item() == 18 * 0.25


def test_the_unbalanced_loss_adds_torchs_plain_cross_entropy():
    torch.manual_seed(0)
    logits, label = torch.randn(2, 3, 4, 6), torch.randint(3, (2, 1, 4, 6))
    added = DiceWeightedCELoss(balanced=False)(logits, label) - DiceWeightedCELoss(0)(logits, label)
    torch.testing.assert_close(added, torch.nn.functional.cross_entropy(logits, label[:, 0]))
