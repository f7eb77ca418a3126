import math
import shutil

import numpy as np
import pytest
import torch
from helpers import TINY, read, run, weights

import scanbridge
from mmwhs_pnp.dann import reverse_gradient
from mmwhs_pnp.losses import inverted_label_loss, logistic_loss
from scanbridge.runs.methods import stages_of
from scanbridge.runs.workflow import Workflow


@pytest.fixture
def adaptation(heart, adapted, tmp_path):
    def workflow(method, **ids):
        stage, root = stages_of("adapt", method, "cpu", 1)[-1], tmp_path / "bundle"
        shutil.copytree(adapted / "stages/train/bundle", root)
        data = {"dataset_dir": heart / "mr_train", "target_dir": heart / "ct_train"}
        return Workflow(stage.bundle, stage.configs, {"batch_size": 4} | ids, bundle_root=root, **data)

    return workflow


def test_the_reversal_keeps_values_and_turns_the_gradient_round():
    features = torch.tensor([1.0, -2.0], requires_grad=True)
    reversed_features = reverse_gradient(features, 0.25)
    (reversed_features @ torch.tensor([4.0, 8.0])).backward()
    assert (reversed_features.tolist(), features.grad.tolist()) == ([1, -2], [-1, -2])


def test_danns_encoder_works_against_the_classifier_that_it_trains(adaptation):
    trainer = adaptation("dann", steps=10, amp=False)["train#trainer"]
    trainer.loss_function = lambda logits, _: 0 * logits.sum()
    trainer.optimizer.param_groups[0]["lr"] = 0
    trainer.classifier.eval()  # or its spectral norm would move between the two steps
    parts = next(trainer.network.dam(1).parameters()), next(trainer.classifier.parameters())
    gradients = []
    for part in parts:
        part.register_hook(lambda gradient: gradients.append(gradient.clone()))
    for trainer.reversal in (1.0, -1.0):  # at -1 the gradient is the plain one
        trainer.step(10, np.random.RandomState(0))
    classifier, encoder, plain_classifier, plain_encoder = gradients
    assert encoder.any()
    assert (encoder + plain_encoder).norm() < 0.01 * encoder.norm()
    torch.testing.assert_close(classifier, plain_classifier)


def test_addas_encoder_learns_to_pass_for_the_source_with_the_logistic_loss(adaptation):
    trainer = adaptation("adda", steps=100, warmup_steps=20, critic_updates=1, amp=False)["train#trainer"]
    assert (trainer.critic_loss, trainer.fooling_loss) == (logistic_loss, inverted_label_loss)
    random = np.random.RandomState(0)
    for number in range(1, 21):
        trainer.step(number, random)
    trainer.critic_optimizer.param_groups[0]["lr"] = 0  # against a critic that stands still, the loss must fall
    losses = [trainer.step(number, random)["dam"].item() for number in range(21, 41)]
    assert np.mean(losses[-5:]) < np.mean(losses[:5])


def test_the_classifiers_losses_are_cross_entropies():
    sure = torch.tensor([math.log(3)])  # of the source, by three to one
    assert logistic_loss(sure, sure).item() == pytest.approx(-math.log(0.75) - math.log(0.25))
    assert inverted_label_loss(sure).item() == pytest.approx(-math.log(0.75))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "last", "loss"), [("dann", "logits", "segmentation"), ("adda", "conv10", "feature_critic")]
)
def test_dann_adapts_the_whole_network_and_adda_all_but_the_classifier(
    adaptation, adapted, tmp_path, method, last, loss
):
    workflow = adaptation(method, steps=80, **({"warmup_steps": 60} if method == "adda" else {}))
    workflow.run()
    assert list(workflow["network"].dam(1))[-1] == last
    before, after = weights(adapted / "stages/train/bundle"), weights(tmp_path / "bundle")
    assert all(torch.equal(value, after[name]) for name, value in before.items())
    assert not torch.equal(after["dams.0.conv1.weight"], after["source.conv1.weight"])
    curves = read(tmp_path / "bundle_work/adapt-1/history.json")["curves"]
    assert "mask_critic" not in curves
    values = np.array(curves[loss])[:, 1]
    assert values[40:60].mean() < values[:10].mean()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dann", "adda"])
def test_the_paper_size_takes_a_step(heart, tmp_path, method):
    ids = {"batch_size": 1, "train.steps": 1, "adapt.steps": 1}
    model = scanbridge.adapt(
        heart / "mr_train",
        heart / "ct_train",
        tmp_path,
        method,
        preset="paper",
        overrides=ids | {"usual_confidence": None},
        scored=False,
    )
    state = weights(model.folder)
    assert state["source.conv10.0.weight"].shape[0] == 512
    assert not torch.equal(state["dams.0.conv1.weight"], state["source.conv1.weight"])


@pytest.mark.slow
def test_a_cascade_locates_with_one_network_and_segments_the_crop_with_another(heart, tmp_path):
    run("train", "--method", "cascade", "--source", heart / "mr_train", "--out", tmp_path, "--steps", 160, *TINY)
    curve = np.array(read(tmp_path / "stages/train/history.json")["curves"]["loss"])[:, 1]
    assert curve[-10:].mean() < curve[:10].mean()
    model, calls = scanbridge.load(tmp_path), []
    network = model._steps[0].predictor.network
    network.register_forward_pre_hook(lambda _, inputs: calls.append((inputs[1], inputs[0].shape[-1])))
    model.segment(heart / "mr_train/mr_train_1007_image.nii.gz")
    (locator, whole), (segmenter, crop) = calls[0], calls[-1]
    assert (locator, segmenter) == (0, 1)
    assert crop < whole
