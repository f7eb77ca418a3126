import numpy as np
import torch

from mmwhs_pnp.bank import BATCHES_KEPT, ViewBank
from mmwhs_pnp.critics import critic_body, score_both


def counting_bank(reuse):
    computed = []
    return ViewBank(lambda number: computed.append(number) or {"number": number}, reuse), computed


def test_each_batch_is_computed_once_and_memory_is_bounded():
    bank, computed = counting_bank(10)
    drawn = [bank.draw(step, np.random.RandomState(step))["number"] for step in range(1, 1001)]
    assert len(computed) == len(set(computed)) <= 100
    assert len(bank.views) <= BATCHES_KEPT
    assert all(0 <= step - number < 10 * BATCHES_KEPT for step, number in enumerate(drawn, start=1))
    resumed = counting_bank(10)[0]
    assert [resumed.draw(step, np.random.RandomState(step))["number"] for step in range(700, 1001)] == drawn[699:]


def test_views_from_before_a_change_of_weights_are_never_drawn():
    bank = counting_bank(3)[0]
    for step in (step for step in range(1, 200) if step % 20):
        changed_at = step - step % 20
        assert bank.draw(step, np.random.RandomState(step), changed_at)["number"] > changed_at


def test_scoring_both_domains_at_once_equals_two_passes():
    torch.manual_seed(0)
    source, target = torch.randn(3, 2, 8, 8), 5 + torch.randn(2, 2, 8, 8)
    for norm in ("batch", "spectral"):
        critic = critic_body(2, [["unit", 4, 3, 1]], 1, norm).train(norm == "batch")
        torch.testing.assert_close(score_both(critic, source, target), (critic(source), critic(target)))
