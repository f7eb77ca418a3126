import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import interrupt, read, run, same_weights, translator_workflow, weights

import scanbridge
from retouch_mdt.histograms import LEVELS
from retouch_mdt.rivals.adain import adaptive_instance_norm, statistics
from retouch_mdt.rivals.cyclegan import Pool
from retouch_mdt.vgg import VGGFeatures
from scanbridge.runs.methods import stages_of
from scanbridge.runs.workflow import Workflow

NARROW = {"adain": {"network_args": {"encoder": [8] * 4}}}
LOSSES = {"cyclegan": "cycle", "stargan2": "cycle", "adain": "style", "stylebank": "style"}
LOSSES |= {"mdt-direct": "domain", "mdt-bank": "domain"}


@pytest.fixture
def training(retina, vgg_file, tmp_path):
    def workflow(method, preset="cpu", name="bundle", **ids):
        (stage,) = stages_of("train-translator", method, preset, 0)
        return translator_workflow(retina, vgg_file, tmp_path / name, stage.configs, **NARROW.get(method, {}) | ids)

    return workflow


def changed(module, action):
    before = {name: value.clone() for name, value in module.named_parameters()}
    action()
    return {name for name, value in module.named_parameters() if not torch.equal(value, before[name])}


@pytest.mark.slow
@pytest.mark.parametrize("method", LOSSES)
def test_a_short_run_lowers_its_loss_and_resumes_exactly(training, tmp_path, method):
    training(method, steps=90).run()
    curve = np.array(read(tmp_path / "bundle_work/translator/history.json")["curves"][LOSSES[method]])[:, 1]
    assert curve[-len(curve) // 5 :].mean() < 0.9 * curve[: len(curve) // 5].mean()

    training(method, name="whole", steps=6).run()
    interrupt(training(method, name="broken", steps=6, checkpoint_seconds=0)["train#trainer"], 4)
    training(method, name="broken", steps=6).run()
    assert same_weights(weights(tmp_path / "whole"), weights(tmp_path / "broken"))


@pytest.mark.slow
@pytest.mark.parametrize("method", LOSSES)
def test_the_paper_size_takes_a_step(training, method):
    workflow = training(method, "paper", steps=4, batch_size=1)
    assert changed(workflow["network"], lambda: workflow["train#trainer"].step(1, np.random.RandomState(0)))


def test_cyclegans_cycle_is_there_and_back_through_both_generators(training):
    trainer = training("cyclegan", steps=4)["train#trainer"]
    a, b = trainer.direction(1)
    random = np.random.RandomState(0)
    x, y = (trainer.batch(domain, random)["image"] for domain in (a, b))
    there_and_back = [
        (trainer.network(trainer.network(i, o.route), d.route) - i).abs().mean() for i, d, o in ((x, a, b), (y, b, a))
    ]
    trainer.mixed_precision = False
    assert trainer.step(1, np.random.RandomState(0))["cycle"].item() == pytest.approx(2 * sum(there_and_back).item())


def test_cyclegans_pool_returns_an_earlier_image_half_of_the_time():
    pool, random = Pool(5), np.random.RandomState(0)
    older = [pool.swap(1, torch.tensor([[number]]), random).item() < number for number in range(405)]
    assert not any(older[:5])
    assert np.mean(older[5:]) == pytest.approx(0.5, abs=0.07)


def test_stargan2_has_one_generator_whose_style_decides_the_picture(training):
    workflow = training("stargan2", steps=4)
    trainer, image = workflow["train#trainer"], torch.rand(1, 1, 32, 32)
    first, second = (trainer.network.styled(image, torch.randn(1, 64)) for _ in range(2))
    assert (first - second).abs().mean() > 1e-3
    moved = changed(trainer.network.mapping, lambda: trainer.step(1, np.random.RandomState(0)))
    assert len({name.split(".")[1] for name in moved if name.startswith("heads")}) == 1
    assert torch.equal(workflow["network"](image, 2), workflow["network"](image, 2))


def test_stargan2s_style_encoder_learns_from_random_styles_and_not_from_its_own(training):
    trainer, random = training("stargan2", steps=40)["train#trainer"], np.random.RandomState(0)
    turn = len(trainer.directions)
    assert not changed(trainer.style_encoder, lambda: trainer.step(turn, random))
    assert changed(trainer.style_encoder, lambda: trainer.step(2 * turn, random))


@pytest.mark.parametrize("method", ["cyclegan", "stargan2", "stylebank"])
def test_a_batch_of_one_has_the_gradient_that_it_has_beside_its_twin(training, method):
    workflow = training(method, steps=4)
    network, image = workflow["network"].eval(), torch.rand(1, 1, 32, 32)

    def gradient(batch):
        network.zero_grad()
        result = network(batch.contiguous(memory_format=torch.channels_last), 1)
        workflow["features"](result, ["relu1_2"])["relu1_2"].square().mean().backward()
        return torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])

    alone, twins = gradient(image), gradient(image.repeat(2, 1, 1, 1))
    assert (alone - twins).norm() < 0.02 * twins.norm()


def test_adain_gives_each_channel_the_styles_mean_and_spread_and_trains_only_its_decoder(training):
    content, style = torch.rand(2, 4, 9, 7), 3 + 5 * torch.rand(2, 4, 6, 6)
    result = adaptive_instance_norm(content, statistics(style))
    torch.testing.assert_close(result.mean(dim=(2, 3)), style.mean(dim=(2, 3)))
    torch.testing.assert_close(
        result.std(dim=(2, 3), correction=0), style.std(dim=(2, 3), correction=0), atol=1e-3, rtol=0
    )
    trainer = training("adain", steps=4)["train#trainer"]
    moved = changed(trainer.network, lambda: trainer.step(1, np.random.RandomState(0)))
    assert {name.split(".")[0] for name in moved} == {"decoder"}


def test_stylebank_trains_one_bank_twice_and_then_the_auto_encoder_alone(training):
    trainer, random = training("stylebank", steps=9)["train#trainer"], np.random.RandomState(0)
    banks = [changed(trainer.network.banks, lambda n=number: trainer.step(n, random)) for number in (1, 2, 3)]
    assert [len(moved) for moved in banks] == [1, 1, 0]


def test_mdt_nets_ablations_drop_the_residual_and_the_dense_modules(training):
    image = torch.rand(1, 1, 16, 16)
    whole, direct, bank = (
        training(method, name=method, steps=4, histogram_step=False)["network"]
        for method in ("mdt", "mdt-direct", "mdt-bank")
    )
    assert torch.equal(whole(image, 1), image)
    assert not direct(image, 1).any()
    assert [len(list(module.parameters())) for module in bank.transfers[0]] == [1] * 4


def test_vgg19_has_its_deeper_blocks_and_is_wired_in(tmp_path, training):
    indices, state = (0, 2, 5, 7, 10, 12, 14, 16, 19, 21, 23, 25, 28, 30, 32, 34), {}
    for index in indices:
        state |= {
            f"features.{index}.weight": torch.randn(4, 4 if index else 3, 3, 3),
            f"features.{index}.bias": torch.zeros(4),
        }
    torch.save(state, tmp_path / "vgg19.pt")
    assert torch.equal(VGGFeatures(tmp_path / "vgg19.pt").layers["relu4_1"].weight, state["features.19.weight"])
    (stage,) = stages_of("train-translator", "mdt-vgg19", "cpu", 0)
    assert Workflow(stage.bundle, stage.configs)["vgg"] == "timm/vgg19.tv_in1k"


def test_histogram_matching_turns_mr_into_the_cts_values_on_its_own_grid(heart, tmp_path):
    folders = heart / "mr_train", heart / "ct_train"
    model = scanbridge.train_translator(*folders, tmp_path / "run", "histogram", minutes=30, scored=False)
    assert read(tmp_path / "run/run.json")["steps"] == {"translator": 1}
    image = nib.load(heart / "mr_train/mr_train_1001_image.nii.gz")
    result, ct = model.translate(image), model.plan.domain("ct")
    assert (result.shape, model.plan.geometry.plane, ct.scalings[0].window) == (image.shape, "coronal", (-125, 275))
    upper = LEVELS > 0.6
    quantiles = np.quantile(result.get_fdata(), LEVELS[upper])
    assert np.abs(quantiles - (400 * np.array(ct.histogram)[upper] - 125)).mean() < 20


@pytest.mark.slow
@pytest.mark.parametrize("method", ["cyclegan", "mdt"])
def test_a_translator_serves_adapt_on_ct_and_mr(heart, vgg_file, tmp_path, method):
    folders = ("--source", heart / "mr_train", "--target", heart / "ct_train", "--out", tmp_path)
    run("adapt", "--method", method, *folders, "--steps", 8, "--set", "patch=32", f"vgg={vgg_file}")
    translated = tmp_path / "stages/translate/data/mr_to_ct"
    assert "modality" not in read(translated / "dataset.json")
    assert -125 <= nib.load(min((translated / "images").iterdir())).get_fdata().min() < 275
    assert read(tmp_path / "metrics.json")["domains"]["ct"]["after"]["summary"]
