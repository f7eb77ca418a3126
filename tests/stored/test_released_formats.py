"""`format-1.zip` is a tiny run on `blob_folder` scans, as release 0.1.0 stored it. It must never be made again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import read, run, same_weights, voxels, weights
from monai.bundle import run as bundle_run

COMMAND = "adapt --source a --target b --out run --plan small.json --set patch=16 train.steps=150 adapt.steps=6"


@pytest.fixture(autouse=True)
def _in_stored_folder(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


def test_its_model_gives_its_masks_through_our_configs_and_its_own():
    run("segment", "run", "b/images", "--out", "ours")
    config = "run/bundle/configs/inference.json"
    bundle_run(config_file=config, bundle_root="run/bundle", dataset_dir="b/images", output_dir="own")
    stored = voxels("run/masks/target-1/case0.nii.gz")
    assert set(np.unique(stored)) == {0, 1, 2}
    for folder in ("ours", "own"):
        np.testing.assert_array_equal(voxels(f"{folder}/case0.nii.gz"), stored)


def test_its_checkpoints_resume(capsys):
    before = weights(Path("run/bundle"))
    for bundle in [Path("run/bundle"), *Path("run/stages").glob("*/bundle")]:
        shutil.rmtree(bundle)
    run(*COMMAND.split(), "train.learning_rate=0.03", "amp=false")
    assert capsys.readouterr().out.count("Resuming after step") == 2
    assert same_weights(weights(Path("run/bundle")), before)
    assert all(0.5 < domain["sureness"] < 1 for domain in read(Path("run/bundle/plan.json"))["domains"])
