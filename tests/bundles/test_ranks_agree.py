"""The comparison methods under torchrun. They share one launch, which takes longer than their steps."""

import json
import os
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, same_weights


@pytest.mark.slow
def test_ranks_wait_for_a_slow_writer_and_end_with_the_same_weights(heart, retina, vgg_file, tmp_path):
    scans = {"dataset_dir": heart / "mr_train", "target_dir": heart / "ct_train", "batch_size": 2}
    bscans = {"dataset_dir": retina, "vgg": vgg_file}
    stages = {"source": ("mmwhs_pnp_adanet", ["train"], scans)}
    for name in ("adabn", "dann", "adda"):
        stages[name] = ("mmwhs_pnp_adanet", ["train", "adapt", name], scans | {"initial_bundle": tmp_path / "source"})
    for name in ("stargan2", "cyclegan", "stylebank", "adain"):
        narrow = {"network_args": {"encoder": [8] * 4}} if name == "adain" else {}
        stages[name] = ("retouch_mdt_net", ["train", name], bscans | narrow)

    command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--standalone"]
    command += ["--local-addr=127.0.0.1", ROOT / "tests/bundles/all_methods_in_ranks.py"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([*command, json.dumps(stages, default=str)], cwd=tmp_path, env=environment, check=True, timeout=600)
    first, second = (torch.load(tmp_path / f"rank{rank}.pt", weights_only=True) for rank in (0, 1))
    assert [name for name in stages if not same_weights(first[name], second[name])] == []
