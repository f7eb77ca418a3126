"""`multi_gpu_train.json` under torchrun, with two CPU processes on gloo."""

import os
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, same_weights, weights

from scanbridge.common.errors import UserError
from scanbridge.installed import installed_bundle
from scanbridge.runs.workflow import Workflow

STEPS = 6


def torchrun(folder, bundle, configs, **ids):
    """What `rank_spy` saw in each of the two ranks."""
    folder.mkdir()
    files = [str(installed_bundle(bundle) / f"configs/{name}.json") for name in (*configs, "multi_gpu_train")]
    ids = {"steps": STEPS, "patch": 32, "device_name": "cpu", "checkpoint_seconds": 0} | ids
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--standalone"]
    command += ["--local-addr=127.0.0.1", "-m", "monai.bundle", "run"]
    command += ["--config_file", str([*files, str(ROOT / "tests/bundles/rank_spy.json")])]
    command += [f"--{name}={value}" for name, value in ids.items()]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests/bundles"), "OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=folder, env=environment, check=True, timeout=600)
    return [torch.load(folder / f"rank{rank}.pt", weights_only=True) for rank in (0, 1)]


def assert_one_model(ranks, bundle_root):
    first, second = ranks
    assert first["batches"]
    assert not set(first["batches"]) & set(second["batches"])
    assert not same_weights(first["start"], first["end"])
    assert same_weights(first["end"], second["end"])
    assert same_weights(first["network"], weights(bundle_root))
    assert any(file.endswith("history.json") for file in first["written"])
    assert second["written"] == []


def test_supervised_and_adversarial_training(heart, tmp_path):
    ids = {"bundle_root": tmp_path / "model", "dataset_dir": heart / "mr_train", "target_dir": heart / "ct_train"}
    for stage, configs in (("train", ["train"]), ("adapt", ["train", "adapt"])):
        assert_one_model(torchrun(tmp_path / stage, "mmwhs_pnp_adanet", configs, **ids), tmp_path / "model")


@pytest.mark.slow
def test_translator_training(retina, vgg_file, tmp_path):
    ids = {"bundle_root": tmp_path / "model", "dataset_dir": retina, "vgg": vgg_file, "reference_batches": 2}
    assert_one_model(torchrun(tmp_path / "spy", "retouch_mdt_net", ["train"], **ids), tmp_path / "model")


@pytest.mark.slow
def test_a_library_network_trains_and_resumes_exactly(heart, tmp_path):
    def train(name, model, **more):
        ids = {"bundle_root": tmp_path / model, "dataset_dir": heart / "mr_train"} | more
        return torchrun(tmp_path / name, "scanbridge_segmenter", ["train"], **ids)

    assert_one_model(train("a", "unbroken"), tmp_path / "unbroken")
    with pytest.raises(subprocess.CalledProcessError):
        train("b", "resumed", die_at=4)
    assert len(train("c", "resumed")[0]["batches"]) < STEPS
    assert same_weights(weights(tmp_path / "unbroken"), weights(tmp_path / "resumed"))


@pytest.mark.slow
def test_self_training(heart, tmp_path):
    ids = {"bundle_root": tmp_path / "model", "dataset_dir": heart / "mr_train", "target_dir": heart / "ct_train"}
    configs = ["train", "random_appearance"]
    torchrun(tmp_path / "train", "scanbridge_segmenter", configs, **ids)
    ranks = torchrun(tmp_path / "adapt", "scanbridge_segmenter", [*configs, "adapt"], rounds=2, **ids)
    assert_one_model(ranks, tmp_path / "model")


def test_the_overlay_names_torchrun_when_started_without_it():
    with pytest.raises(UserError, match="torchrun"):
        Workflow("scanbridge_segmenter", ["train", "multi_gpu_train"])["device"]
