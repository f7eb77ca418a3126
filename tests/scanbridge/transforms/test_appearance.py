import pytest
import torch

from scanbridge.transforms import RandAppearanced

CHANGES = ("curves", "structures", "convolutions", "degrade")


def batch():
    torch.manual_seed(0)
    label = torch.zeros(6, 3, 24, 24, dtype=torch.long)
    label[..., 6:18, 6:18] = 1
    return {"image": (torch.rand(6, 1, 24, 24) + label).float(), "label": label}


@pytest.mark.parametrize("change", CHANGES)
def test_each_change_alters_the_look_but_not_the_labels_mean_or_spread(change):
    transform, data = RandAppearanced(share=1, **dict.fromkeys(CHANGES, 0) | {change: 1}), batch()
    result = transform.set_random_state(0)(data)
    assert (result["image"] - data["image"]).abs().mean() > 0.03
    assert torch.equal(result["label"], batch()["label"])
    assert torch.equal(data["image"], batch()["image"])
    torch.testing.assert_close(*(torch.std_mean(d["image"], (1, 2, 3)) for d in (result, data)), atol=1e-3, rtol=0)
    assert torch.equal(transform.set_random_state(0)(data)["image"], result["image"])


def test_a_slabs_slices_change_alike_and_a_flat_slab_stays_finite():
    data = batch()
    data["image"][0] = 1
    image = RandAppearanced(share=1, degrade=0).set_random_state(0)(data)["image"]
    assert image.isfinite().all()
    torch.testing.assert_close(image[:, 0], image[:, 2], atol=1e-4, rtol=0)
