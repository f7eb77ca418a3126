import numpy as np
import pytest
import timm
import torch
from skimage.exposure import match_histograms

from retouch_mdt.histograms import HistogramStep, match_histogram, mean_histogram
from retouch_mdt.losses import AnatomyLoss, ContentLoss, DomainLoss, gram_matrices
from retouch_mdt.vgg import IMAGENET_MEAN, IMAGENET_STD, VGGFeatures
from scanbridge.common.errors import UserError
from scanbridge.planning.plan import Plan

FEATURES = torch.tensor([[1.0, 2.0], [3.0, 0.0]]).view(1, 2, 1, 2)  # two channels of two pixels
EVERYWHERE = torch.ones(1, 1, 1, 2)


def test_the_gram_loss_matches_a_value_worked_by_hand():
    # G = [[1 + 4, 3 + 0], [3 + 0, 9 + 0]] / 2
    assert gram_matrices(FEATURES, EVERYWHERE).flatten().tolist() == pytest.approx([2.5, 1.5, 1.5, 4.5])
    identity = torch.eye(2).view(1, 1, 2, 2)
    first, second = (1.5**2 + 1.5**2 + 1.5**2 + 3.5**2) / 4, (1 + 0 + 0 + 1) / 4
    loss = DomainLoss(["a", "b"])({"a": FEATURES, "b": 0 * FEATURES}, EVERYWHERE, {"a": identity, "b": identity})
    assert loss.item() == pytest.approx((first + second) / 2)


def test_artefacts_stay_out_of_a_gram_matrix():
    masks = DomainLoss().masks(torch.tensor([2, 0]).view(1, 1, 1, 2))
    assert gram_matrices(FEATURES, masks).flatten().tolist() == [1, 3, 3, 9]


@pytest.mark.parametrize("default_preset", [False, True])
def test_the_gram_loss_never_mixes_samples(default_preset):
    torch.manual_seed(0)
    loss = DomainLoss(["a"], by_region=default_preset, balanced=default_preset)
    features, masks = torch.rand(3, 5, 4, 4, requires_grad=True), loss.masks(torch.randint(4, (3, 1, 8, 8)))
    reference = loss.grams({"a": torch.rand(3, 5, 4, 4)}, masks)["a"]
    together = loss({"a": features}, masks, {"a": reference})
    alone = [loss({"a": features[[n]]}, masks[[n]], {"a": reference[[n]]}) for n in range(3)]
    torch.testing.assert_close(together, sum(alone) / 3)
    torch.testing.assert_close(*(torch.autograd.grad(value, features)[0][1] for value in (together, alone[1] / 3)))
    assert loss({"a": features}, masks, loss.grams({"a": features}, masks)).item() == 0


def test_the_anatomy_loss_minds_a_shift_more_than_speckle(vgg_file):
    torch.manual_seed(0)
    vgg, image = VGGFeatures(vgg_file), torch.zeros(1, 1, 64, 32)
    image[..., 24:32, :] = 0.6
    loss = AnatomyLoss(vgg, content=0, edges=1, tone=0)
    speckled, moved = image + 0.05 * torch.randn_like(image), image.roll(3, dims=2)
    assert loss(speckled, {}, image) < 0.1 * loss(moved, {}, image)
    assert ContentLoss(vgg)(image, image) == 0 < ContentLoss(vgg)(moved, image)


def test_the_layers_are_those_of_the_pretrained_vgg16(vgg):
    stack = timm.create_model("vgg16.tv_in1k", pretrained=True).features
    image = torch.rand(1, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    colour = (image - torch.tensor(IMAGENET_MEAN).view(3, 1, 1)) / torch.tensor(IMAGENET_STD).view(3, 1, 1)
    indices = {"relu1_2": 3, "relu2_2": 8, "relu3_2": 13, "relu4_1": 18, "relu4_2": 20}
    for name, features in vgg(image, indices).items():
        torch.testing.assert_close(features, stack[: indices[name] + 1](colour), atol=1e-3, rtol=1e-3)


def test_vgg_is_never_random(tmp_path):
    (tmp_path / "cut.pt").write_bytes(b"cut short")
    torch.save({"features.0.weight": torch.zeros(1)}, tmp_path / "other.pt")
    for name, cause in (("missing.pt", "neither"), ("cut.pt", "damaged"), ("other.pt", "plain VGG")):
        with pytest.raises(UserError, match=cause):
            VGGFeatures(tmp_path / name)


def test_histogram_matching_agrees_with_scikit_image():
    random = np.random.default_rng(0)
    image, reference = random.random((100, 100)) ** 3, random.beta(5, 2, (100, 100))
    difference = match_histogram(image, mean_histogram([reference])) - match_histograms(image, reference)
    assert np.percentile(np.abs(difference), 99) < 0.002


def test_the_histogram_step_reaches_each_target_through_the_common_one(translator):
    plan = Plan.of_bundle(translator)
    step, image = HistogramStep(plan), np.random.default_rng(0).random((80, 80))
    for domain in plan.domains:
        result = step.to_target(torch.from_numpy(step.to_common(image)), domain.route)
        np.testing.assert_allclose(result, match_histogram(image, domain.histogram), atol=1e-3)
