import copy

import numpy as np
import pytest
import torch
from helpers import adapt_arguments, interrupt, read, run, same_weights, weights

from mmwhs_pnp.losses import dam_loss, hinge_loss, wasserstein_loss
from scanbridge.networks import build_network, load_network
from scanbridge.planning.plan import Plan
from scanbridge.runs.methods import stages_of
from scanbridge.runs.workflow import Workflow
from scanbridge.training.losses import kernels


def test_adversarial_losses_match_values_worked_by_hand():
    source, target = torch.tensor([2.0, 0.5]), torch.tensor([-3.0, 0.0])
    assert wasserstein_loss(source, target).item() == -1.5 - 1.25
    assert hinge_loss(source, target).item() == (0 + 1) / 2 + (0 + 0.5) / 2
    assert dam_loss(target).item() == 1.5


def adaptation(heart, tmp_path, preset, **ids):
    """The adaptation stage of a preset, on a source network with fresh weights."""
    stage = stages_of("adapt", "pnp", preset, 1)[1]
    values = {"dataset_dir": heart / "mr_train", "target_dir": heart / "ct_train", "bundle_root": tmp_path / "bundle"}
    return Workflow(stage.bundle, stage.configs, {"initial_bundle": None, "train#handlers": []} | ids, **values)


def state(module):
    return copy.deepcopy(module.state_dict())


def millions(module):
    return round(sum(parameter.numel() for parameter in module.parameters()) / 1e6, 1)


def test_the_paper_preset_has_the_published_sizes_and_takes_a_step(heart, tmp_path):
    workflow = adaptation(heart, tmp_path, "paper", batch_size=2, critic_updates=1, steps=1)
    network, trainer = workflow["network"], workflow["train#trainer"]
    assert [millions(part) for part in (network.source, *trainer.critics.values())] == [39.3, 21.7, 1.1]
    assert workflow["plan"].geometry.patch == (3, 256, 256)
    assert trainer.critics["feature"].body[0].units[0][0].in_channels == 32
    source, dam = state(network.source), state(network.dam(1))
    workflow.run()
    assert set(trainer.state.output) == {"feature_critic", "mask_critic", "dam"}
    assert same_weights(source, network.source.state_dict())
    assert not torch.equal(dam["rm6.1.units.1.0.weight"], network.dam(1).state_dict()["rm6.1.units.1.0.weight"])
    assert max(kernel.abs().max().item() for kernel in kernels(trainer.all_critics)) == pytest.approx(0.03)


def test_the_papers_schedule(heart, tmp_path):
    workflow = adaptation(heart, tmp_path, "paper")
    published = {"batch_size": 6, "warmup_steps": 20000, "critic_updates": 20, "learning_rate": 3e-4, "clip": 0.03}
    published |= {"lr_decay": 0.98, "lr_decay_every": 100, "loss_scale": 0.002, "mask_ratio": 0.1, "averaging": 0}
    assert {name: workflow[name] for name in published} == published


def test_warm_up_update_ratio_and_decay(heart, tmp_path):
    ids = {"patch": 32, "steps": 16, "warmup_steps": 4, "critic_updates": 3, "lr_decay_every": 2, "lr_decay": 0.5}
    trainer = adaptation(heart, tmp_path, "cpu", **ids)["train#trainer"]
    changed = []
    for number in range(1, 17):
        dam, critics = state(trainer.dam), state(trainer.all_critics)
        trainer.step(number, np.random.RandomState(number))
        assert not same_weights(critics, trainer.all_critics.state_dict())
        if not same_weights(dam, trainer.dam.state_dict()):  # its norm statistics included
            changed.append(number)
    assert changed == [7, 10, 13, 16]
    assert trainer.dam_optimizer.param_groups[0]["lr"] == pytest.approx(2e-4 / 4)


def test_banked_views_resume_to_the_same_weights(heart, tmp_path):
    def trainer(name):
        ids = {"patch": 32, "steps": 14, "warmup_steps": 2, "critic_updates": 4, "checkpoint_seconds": 0}
        data = {"dataset_dir": heart / "ct_train", "target_dir": heart / "mr_train", "bundle_root": tmp_path / name}
        workflow = Workflow("mmwhs_pnp_adanet", ["train", "adapt"], ids | {"initial_bundle": None}, **data)
        torch.manual_seed(0)
        return workflow["train#trainer"]

    whole, broken = trainer("whole"), trainer("broken")
    assert whole.target_bank.reuse == 2
    whole.run()
    interrupt(broken, 9)
    trainer("broken").run()
    assert same_weights(weights(tmp_path / "whole"), weights(tmp_path / "broken"))


def test_the_feature_critic_can_work_alone_on_chosen_taps(heart, tmp_path):
    workflow = adaptation(heart, tmp_path, "cpu", patch=32, steps=2, mask_ratio=0, taps=["rm2", "logits"], depth="rm3")
    workflow.run()
    assert set(workflow["train#trainer"].state.output) == {"feature_critic", "dam"}
    assert list(workflow["network"].dam(1)) == ["conv1", "rm1", "rm2", "rm3"]


def test_source_predictions_are_bit_identical_after_adaptation(adapted):
    before, after = (
        load_network(build_network(Plan.of_bundle(bundle)), bundle, "cpu").eval()
        for bundle in (adapted / "stages/train/bundle", adapted / "bundle")
    )
    slabs = torch.randn(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    assert torch.equal(before(slabs), after(slabs, 0))
    assert not torch.equal(before(slabs), after(slabs, 1))
    assert torch.equal(before(slabs), after.plug_in(1, "rm6")(slabs, 1))  # a DAM starts as the source


def test_adabn_changes_statistics_only(heart, tmp_path):
    run(*adapt_arguments(heart, tmp_path, "train.steps=3", "adapt.steps=3", "--method", "adabn"))
    model = weights(tmp_path / "bundle")
    dam = {name.removeprefix("dams.0."): value for name, value in model.items() if name.startswith("dams.")}
    changed = {name for name, value in dam.items() if not torch.equal(value, model[f"source.{name}"])}
    assert {name.rpartition(".")[2] for name in changed} == {"running_mean", "running_var", "num_batches_tracked"}
    assert "conv10.2.running_mean" in changed


def test_none_leaves_the_target_on_the_sources_route(heart, tmp_path):
    run(*adapt_arguments(heart, tmp_path, "--steps", 2, "--method", "none"))
    assert [(d["role"], d["route"]) for d in read(tmp_path / "bundle/plan.json")["domains"]] == [
        ("source", 0),
        ("target", 0),
    ]


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))],
)
@pytest.mark.parametrize("native", [True, False])
def test_training_is_in_mixed_precision_where_the_device_has_it(heart, tmp_path, monkeypatch, device, native):
    for module in ("training.trainer", "inference.inferer"):
        monkeypatch.setattr(f"scanbridge.{module}.has_bfloat16", lambda device: native)
    kinds = set()
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda module, _, output: kinds.add(output.dtype) if isinstance(module, torch.nn.Conv2d) else None
    )
    with hook:
        # On a CPU, bfloat16 convolutions give NaN at random for an input that is smaller than their stride.
        ids = ("network_size=cpu", "patch=64")
        run(*adapt_arguments(heart, tmp_path, *ids, "--preset", "gpu", "--steps", 3, "--device", device))
    assert (torch.bfloat16 in kinds) == native
    assert all(value.isfinite().all() for value in weights(tmp_path / "bundle").values())
