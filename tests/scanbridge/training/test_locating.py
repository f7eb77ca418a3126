from types import SimpleNamespace

import numpy as np
import torch
from helpers import TINY, run

from scanbridge.runs.workflow import Workflow
from scanbridge.training.locating import LocateField


def test_the_field_moves_from_the_middle_of_the_chest_to_the_heart(heart, adapted, tmp_path):
    """The run's source is the wide MR, whose labels say where the heart is."""
    data = {"dataset_dir": heart / "mr_train", "target_dir": heart / "ct_train", "output_dir": tmp_path}
    workflow = Workflow("mmwhs_pnp_adanet", ["train"], initial_bundle=adapted / "stages/train/bundle", **data)
    sampler = workflow["train#sampler"]
    state = SimpleNamespace(iteration=1, max_epochs=2, device="cpu")
    LocateField(sampler, workflow["validate#inferer"], workflow["network"], 0, times=1)(SimpleNamespace(state=state))

    volumes = [sampler.dataset.volume(index) for index in range(len(sampler.dataset))]
    truth = np.array([volume.centre for volume in volumes])
    found = np.array([sampler.centres[index] for index in range(len(volumes))])
    middles = np.array([volume.shape for volume in volumes]) / 2
    assert np.abs(found - truth).mean() < 0.7 * np.abs(middles - truth).mean()


def test_adaptation_locates_a_wide_target(heart, tmp_path):
    reverse = ("--source", heart / "ct_train", "--target", heart / "mr_train")
    run("adapt", "--method", "pnp", *reverse, "--out", tmp_path, *TINY, "train.steps=2", "adapt.steps=6")
    checkpoint = torch.load(tmp_path / "stages/adapt-1/checkpoint.pt", weights_only=True)
    assert len(checkpoint["state"]["target_field"]["centres"]) == 5  # all but the test case
