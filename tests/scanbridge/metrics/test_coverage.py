"""What the mask shows decides `coverage`. The usual places only explain a structure of which there is nothing."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import make_plan, with_usual

import scanbridge
from scanbridge.inference.inferer import SlabInferer
from scanbridge.metrics.assessment import assess
from scanbridge.prediction import Prediction


def assessed(mask, offsets, spread=(3, 3, 3), volume=1, **geometry):
    plan = make_plan(**geometry)
    usual = {"spread": spread, "volume": volume}
    labels = [with_usual(plan.labels[0], name, offset=offset, **usual) for name, offset in offsets.items()]
    alone = Prediction(mask.byte().numpy(), SlabInferer(plan).grid_of(mask.shape))
    return assess(replace(alone, opinions=(alone,)), labels)


ADULT = {"low": (-15, 0, 0), "high": (15, 0, 0)}  # two cubes of 10 mm, 30 mm apart


def child():
    """The same at half the size, in a scan that is too short for an adult."""
    mask = torch.zeros(24, 20, 20, dtype=torch.long)
    mask[2:7, 8:13, 8:13], mask[17:22, 8:13, 8:13] = 1, 2
    return mask


def test_a_small_structure_that_was_drawn_whole_is_scored():
    result = assessed(child(), ADULT)
    assert result.coverage == {}
    assert None not in result.structure_scores.values()


def test_a_small_structure_at_the_edge_is_cut_and_not_outside():
    assert assessed(child()[:20], ADULT).coverage == {"high": "cut"}


def test_a_structure_missing_from_a_small_body_is_outside_only_if_the_scan_ends_before_it():
    mask = child() % 2
    whole, short = assessed(mask, ADULT), assessed(mask[:12], ADULT)
    assert (whole.coverage, short.coverage) == ({}, {"high": "outside"})
    assert "high was not found" in set(whole.flags) - set(short.flags)


def test_a_single_slice_cuts_what_it_shows():
    assert assessed(child()[4:5], ADULT).coverage == {"low": "cut", "high": "outside"}


def test_what_a_picture_lacks_is_not_outside_for_want_of_slices():
    mask = torch.zeros(1, 40, 40, dtype=torch.long)
    mask[0, 10:14, 15:20] = 1
    offsets = {"disc": (0, -5, 0), "cup": (0, 5, 0)}
    result = assessed(mask, offsets, (0.5, 3, 3), 0.1, dimensions=2, plane=None, unit="pixel")
    assert result.coverage == {}
    assert {"cup was not found", "disc has 20% of its usual area"} <= set(result.flags)


@pytest.mark.slow
def test_a_real_abdomen_at_half_its_size_is_whole_and_its_top_lacks_a_kidney(real_data):
    model, scan = scanbridge.load("abdomen"), nib.load(real_data / "abdomen/ct/imagesTr/ct_25.nii.gz")
    voxels = scan.get_fdata(dtype=np.float32)
    assert model.segment(voxels, "ct", scan.affine @ np.diag([0.5, 0.5, 0.5, 1])).coverage == {}
    top = model.segment(voxels[..., int(0.62 * scan.shape[2]) :], "ct", scan.affine)
    assert (top.coverage["right kidney"], top.coverage["liver"]) == ("outside", "cut")
