import numpy as np
import pytest
import torch
from helpers import make_plan

from scanbridge.inference.inferer import SlabInferer
from scanbridge.planning.field import field_box
from scanbridge.portable.field import vote_for_centre


def threshold_network(channel):
    def network(slabs, route):
        assert slabs.shape[2] % 8 == slabs.shape[3] % 8 == 0
        return torch.stack([0.5 - slabs[:, channel], slabs[:, channel] - 0.5], dim=1) * 100

    return network


@pytest.mark.parametrize("shape", [(1, 5, 9), (7, 16, 16), (4, 61, 130)])
def test_any_size_is_segmented_whole_with_its_neighbours(shape):
    volume = torch.from_numpy(np.random.default_rng(0).integers(0, 2, shape)).float()
    inferer = SlabInferer(make_plan())
    np.testing.assert_array_equal(inferer(volume[None, None], threshold_network(1))[0].mask, volume)
    following = torch.cat([volume[1:], volume[-1:]])
    np.testing.assert_array_equal(inferer(volume[None, None], threshold_network(2))[0].mask, following)


def test_a_wide_scan_is_located_then_cropped():
    volume = torch.zeros(60, 80, 80)
    volume[10:20, 50:60, 20:30] = 1
    volume[40:42, 10:12, 70:72] = 1  # a false speck, far away
    mask = SlabInferer(make_plan(field=[24, 24, 24]))(volume[None, None], threshold_network(1))[0].mask
    assert mask[10:20, 50:60, 20:30].all()
    assert mask.sum() == 1000


def test_structures_that_agree_outvote_a_large_false_blob():
    organ = make_plan().labels[0].anatomy
    labels = [organ.model_copy(update={"offset": (0, 0, offset)}) for offset in (-8, 8)]
    probabilities = np.zeros((3, 20, 100, 60))
    probabilities[1, 5:15, 65:75, 17:27] = probabilities[2, 5:15, 65:75, 33:43] = 1
    probabilities[1, :, 20:50, :] = 1
    np.testing.assert_allclose(vote_for_centre(probabilities, np.ones(3), labels), (9.5, 69.5, 29.5), atol=2)


def test_the_field_stays_inside_the_scan_and_spares_near_misses():
    box = field_box((100, 22, 10), make_plan(field=[20, 20, 20]).geometry, (97, 0, 0))
    assert box == (slice(80, 100), slice(0, 22), slice(0, 10))
