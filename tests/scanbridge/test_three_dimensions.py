"""Sampling, warps, views and inference with a patch that a 3D network labels whole."""

import json

import numpy as np
import pytest
import torch
from helpers import blob_folder, failure, make_plan, read, run
from monai.inferers import sliding_window_inference

from scanbridge.inference.inferer import SlabInferer
from scanbridge.metrics.agreement import overlaps_of
from scanbridge.portable.slabs import joined, patch_chunks
from scanbridge.transforms import RandSlabAffined

NETWORK = """
from torch import nn

from scanbridge.segmenters import Routes


def make(in_channels, out_channels, targets):
    layers = nn.Conv3d(in_channels, 8, 1), nn.BatchNorm3d(8), nn.ReLU(), nn.Conv3d(8, out_channels, 1)
    return Routes(nn.Sequential(*layers), targets)
"""


def thresholds(patches, route=0):
    return 20 * torch.cat([0.5 - patches, patches - 0.5], dim=1)


@pytest.mark.parametrize("slices", [3, 8, 13, 22])
@pytest.mark.parametrize("step", [1, 3])
def test_bands_give_what_monais_window_gives_for_the_whole_volume(slices, step):
    volume = torch.rand(1, slices, 11, 20, generator=torch.Generator().manual_seed(0)) - 0.2
    whole = sliding_window_inference(volume[None], (8, 16, 16), 1, thresholds)[0].softmax(dim=0)
    torch.testing.assert_close(joined(patch_chunks(volume, thresholds, (8, 16, 16), step)), whole[:, ::step])


@pytest.mark.parametrize("any_angle", [False, True])
def test_the_second_view_is_turned_back(any_angle):
    volume, plan = torch.zeros(1, 12, 48, 32), make_plan(patch=[8, 48, 32], slab=False, any_angle=any_angle)
    volume[:, 2:7, 8:24, 10:26] = 1
    (prediction,) = SlabInferer(plan)(volume[None], thresholds)
    np.testing.assert_array_equal(prediction.mask, volume[0])
    assert overlaps_of(prediction, plan.labels).agreement[0] > 0.95


def test_a_warp_moves_image_and_label_alike_along_all_three_axes():
    label = torch.zeros(16, 24, 24, 24, dtype=torch.int16)
    label[:, 8:16, 8:16, 8:16] = 1
    warp = RandSlabAffined((16, 16, 16), shift=0.15, intensity=0, elastic=0.03, slab=False).set_random_state(0)
    batch = warp({"image": label[:, None].float(), "label": label})
    assert batch["image"].shape == (16, 1, 16, 16, 16)
    assert ((batch["image"][:, 0] > 0.5) == batch["label"]).float().mean() > 0.98
    centres = torch.stack([each.nonzero().float().mean(dim=0) for each in batch["label"]])
    assert (centres.std(dim=0) > 0.7).all()


def test_a_3d_network_is_trained_adapted_and_scored(tmp_path, monkeypatch, capsys):
    (tmp_path / "voxelwise.py").write_text(NETWORK)
    (tmp_path / "plan.json").write_text(
        json.dumps({"geometry": {"patch": [32, 32, 32], "slab": False, "spacing": [1, 1, 1]}})
    )
    monkeypatch.syspath_prepend(tmp_path)
    data = ("--source", blob_folder(tmp_path / "a", ct=True), "--target", blob_folder(tmp_path / "b", seed=1, ct=True))
    command = ("adapt", *data, "--plan", tmp_path / "plan.json", "--out", tmp_path / "run", "--set", "batch_size=2")
    assert "takes slabs" in failure(capsys, *command)
    steady = ("strong_looks#share=0", "mild_looks#share=0", "augmentation#intensity=0")  # it can only go by brightness
    run(*command, *steady, "train.learning_rate=0.05", "train.steps=60", "adapt.steps=4", "--network", "voxelwise.make")
    scores = read(tmp_path / "run/metrics.json")["domains"]["b"]["after"]["summary"]["as_segmented"]
    assert scores["mean"]["dice"]["mean"] > 85
