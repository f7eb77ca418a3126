import json

import numpy as np
import pytest
import torch
from helpers import save
from torch.nn import functional as F

from scanbridge.common.errors import UserError
from scanbridge.data.study import Study
from scanbridge.planning.outline import Outline
from scanbridge.planning.planner import Planner
from scanbridge.runs.workflow import Workflow


@pytest.mark.parametrize("seed", range(10))
def test_the_round_trip_is_pytorchs(seed):
    random = np.random.default_rng(seed)
    mask, zooms = np.zeros(random.integers(15, 30, 3), bool), random.uniform(0.15, 1.5, 3)
    mask[3:11, :9, 7:] = random.random(mask[3:11, :9, 7:].shape) < 0.7
    size = [round(side * zoom) for side, zoom in zip(mask.shape, zooms, strict=True)]
    there = F.interpolate(torch.tensor(mask)[None, None].double(), size, mode="nearest-exact")
    back = F.interpolate(there, mask.shape, mode="nearest-exact")[0, 0].bool().numpy()
    dice, _ = Outline.of(mask[2:], (2, 0, 0), mask.shape, np.ones(3)).round_trip(zooms)
    assert dice == pytest.approx(2 * (mask & back).sum() / (mask.sum() + back.sum()), abs=0.02)


def lesions(folder, radii):
    """A large organ, 1, with balls of these radii, 2, in voxels of 1.5 mm."""
    random, grid = np.random.default_rng(0), np.indices((96, 96, 40))
    for number in range(4):
        label = np.zeros(grid.shape[1:], np.uint8)
        label[4:-4, 4:-4, 4:-4] = 1
        for index, radius in enumerate(radii):
            centre = np.array([20 + 25 * index, 45, 18]) + random.integers(0, 5, 3)
            label[(radius / 1.5) ** 2 >= ((grid.T - centre) ** 2).sum(-1).T] = 2
        save(folder / f"images/c{number}.nii", label * 50 + random.random(label.shape, np.float32), (1.5,) * 3)
        save(folder / f"labels/c{number}.nii", label, (1.5,) * 3)
    return folder


def plan_of(source, target=None, overrides=None):
    return Planner(Study(source, target), "scanbridge_segmenter", "unet", "cpu", 16, overrides).make()


def test_a_small_lesion_gets_a_grid_on_which_it_survives(tmp_path):
    coarse, plan = plan_of(lesions(tmp_path / "large", [24])), plan_of(lesions(tmp_path / "small", [3]))
    assert coarse.geometry.spacing == (9, 9, 9)
    assert max(plan.geometry.spacing) < 4
    assert plan.labels[1].grid_dice >= 75
    values = {"dataset_dir": tmp_path / "small", "plan": plan, "bundle_root": tmp_path / "bundle"}
    dataset = Workflow("scanbridge_segmenter", ["train"], **values)["train#dataset"]
    for index in range(4):
        millimetres = (dataset.volume(index).label == 2).sum() * np.prod(plan.geometry.spacing)
        assert millimetres == pytest.approx(113, rel=0.5)


def test_small_lesions_survive_beside_a_larger_one(tmp_path):
    alone, together = (plan_of(lesions(tmp_path / name, r)) for name, r in (("a", [18]), ("b", [18, 3, 3])))
    assert np.prod(together.geometry.spacing) < np.prod(alone.geometry.spacing)


def test_the_users_own_grid_is_never_too_coarse_in_silence(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("scanbridge.planning.planner.logger.handlers", [caplog.handler])
    source, file = lesions(tmp_path / "a", [3]), tmp_path / "plan.json"
    file.write_text(json.dumps({"geometry": {"spacing": [4, 4, 4]}}))
    assert plan_of(source, overrides=file).geometry.spacing == (4, 4, 4)
    assert "too coarse for 'label 2'" in caplog.text
    file.write_text(json.dumps({"geometry": {"spacing": [15, 15, 15]}}))
    with pytest.raises(UserError, match=r"too coarse for 'label 2'.*Leave the spacing out"):
        plan_of(source, overrides=file)
