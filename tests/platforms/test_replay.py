"""Replaying CUDA graphs must change nothing but the speed. `make test-gpu` runs these."""

import pytest
import torch
from helpers import blob_folder
from ignite.engine import Events

from scanbridge.runs.workflow import Workflow
from scanbridge.training.replay import Replay

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
STAGES = {
    "looks": ("scanbridge_segmenter", ["train", "random_appearance"], {}),
    "self-training": ("scanbridge_segmenter", ["train", "adapt"], {"initial_bundle": None}),
    "dropout": ("mmwhs_pnp_adanet", ["train", "train_paper"], {}),
}


def trainer_of(stage, folder, device="cuda", **more):
    bundle, configs, ids = STAGES[stage]
    data = {"dataset_dir": blob_folder(folder / "a"), "target_dir": blob_folder(folder / "b", seed=1)}
    ids = ids | {"steps": 6, "patch": 32, "train_handlers": [], "device_name": device} | more
    workflow = Workflow(bundle, configs, ids, bundle_root=folder / "bundle", **data)
    return workflow, workflow["train#trainer"]


@needs_gpu
@pytest.mark.parametrize("stage", STAGES)
def test_the_weights_are_those_of_plain_steps_even_if_a_graph_is_recorded_midway(tmp_path, stage):
    results = []
    for replays in (False, True):
        workflow, trainer = trainer_of(stage, tmp_path / str(replays))
        replay = trainer.forward(trainer.route)
        if not replays:
            trainer.forward = lambda route, network=trainer.network: network
        trainer.add_event_handler(
            Events.ITERATION_STARTED(once=4), lambda graphs: graphs.clear(), replay.graphs
        )  # as after resuming
        workflow.run()
        assert len(replay.graphs) == replays
        results.append(trainer.network.state_dict())
    torch.testing.assert_close(*results, rtol=0, atol=0)


@needs_gpu
def test_a_network_that_does_not_say_so_is_not_replayed(tmp_path):
    _, trainer = trainer_of("looks", tmp_path, network_name="unet")
    assert trainer.forward(trainer.route) is trainer.network


def test_a_cpu_replays_nothing(tmp_path):
    _, trainer = trainer_of("looks", tmp_path, "cpu")
    assert not isinstance(trainer.forward(trainer.route), Replay)
