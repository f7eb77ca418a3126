import copy

import torch
from monai.networks.nets import SegResNet

from mmwhs_pnp.router import PlugAndPlay


def test_a_route_is_the_network_with_its_first_stages_replaced():
    source = SegResNet(2, in_channels=3, out_channels=2).eval()
    network = PlugAndPlay(source, ["convInit", "down_layers.0", "down_layers.1"], 3, targets=1, depth="down_layers.0")
    assert network.widths == {"convInit": 8, "down_layers.0": 8, "down_layers.1": 16, "logits": 2}
    slabs, by_hand = torch.rand(2, 3, 32, 32), copy.deepcopy(source)
    before = source(slabs)
    for module in (network.dam(1), by_hand.convInit, by_hand.down_layers[0]):
        for parameter in module.parameters():
            parameter.data += 0.1
    torch.testing.assert_close(network(slabs, 1), by_hand(slabs))
    torch.testing.assert_close(network(slabs, 0), before)
    assert not torch.allclose(network(slabs, 1), before)
