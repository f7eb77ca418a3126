"""Runs inside each rank of `test_ranks_agree`: a few steps of every stage, noting the weights that they end with."""

import json
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
from rank_spy import all_weights
from torch.distributed import distributed_c10d

from scanbridge.common import ranks
from scanbridge.runs.workflow import Workflow

# The writer is busy for longer than PyTorch's default allows, as it is when it fills a large cache.
distributed_c10d.default_pg_timeout = timedelta(seconds=1)
ranks.join_ranks("cpu")
time.sleep(3 * ranks.is_writer())
ranks.from_writer(None)

ends = {}
for name, (bundle, configs, ids) in json.loads(sys.argv[1]).items():
    values = {"bundle_root": Path(name).absolute(), "device_name": "cpu"}
    trainer = Workflow(bundle, [*configs, "multi_gpu_train"], {"steps": 8, "patch": 32} | ids, **values)[
        "train#trainer"
    ]
    trainer.run()
    ends[name] = all_weights(trainer)
    ranks.from_writer(None)  # the next stage may start from this one's bundle
torch.save(ends, f"rank{os.environ['RANK']}.pt")
ranks.leave_ranks()
