import lpips
import numpy as np
import pytest
import torch
from scipy import ndimage
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import poly_mmd

from retouch_mdt.metrics.boundaries import boundary_shift, retina_boundaries
from retouch_mdt.metrics.distances import KernelDistance, bootstrap, domain_perceptual_distance, frechet_distance
from retouch_mdt.metrics.perception import InceptionFeatures, Lpips


@pytest.mark.parametrize(
    ("fid", "similarity", "dpd"),
    [
        (47.62, 62.72, 84.91),
        (276.45, 43.48, 332.96),
        (126.51, 53.88, 172.62),
        (129.47, 86.85, 142.62),
        (56.23, 75.67, 80.56),
    ],
)
def test_dpd_reproduces_the_papers_table_1(fid, similarity, dpd):
    assert domain_perceptual_distance(fid, similarity) == pytest.approx(dpd, abs=0.011)  # the table is rounded


def test_lpips_matches_the_lpips_package(vgg):
    theirs = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    convolutions = [module for module in theirs.net.modules() if isinstance(module, torch.nn.Conv2d)]
    for convolution, layer in zip(convolutions, vgg.layers.values(), strict=True):
        convolution.load_state_dict(layer.state_dict())
    first, second = torch.rand(2, 3, 1, 64, 64, generator=torch.Generator().manual_seed(0))
    ours = Lpips(vgg, side=64)
    expected = theirs(first.expand(-1, 3, -1, -1), second.expand(-1, 3, -1, -1), normalize=True).flatten()
    torch.testing.assert_close(ours(ours.embed(first), ours.embed(second)), expected, atol=1e-4, rtol=1e-3)


def test_fid_matches_torchmetrics_on_a_file_of_standard_weights(tmp_path, monkeypatch):
    """The standard network's layout with seeded weights, since its published ones are not on the hub."""
    torch.manual_seed(0)
    with monkeypatch.context() as patch:
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        torch.save({}, tmp_path / "empty.pth")
        network = FeatureExtractorInceptionV3("fid", ["2048"], feature_extractor_weights_path=tmp_path / "empty.pth")
    for weight in (parameter for parameter in network.parameters() if parameter.ndim == 4):
        torch.nn.init.kaiming_normal_(weight)
    torch.save(network.state_dict(), file := tmp_path / "pt_inception.pth")

    real, fake = (
        torch.randint(256, (3, 1, 40, 40), dtype=torch.uint8),
        torch.randint(90, (3, 1, 40, 40), dtype=torch.uint8),
    )
    theirs = FrechetInceptionDistance(
        feature_extractor_weights_path=str(file), antialias=False
    )  # the standard resizing
    theirs.update(real.expand(-1, 3, -1, -1), real=True)
    theirs.update(fake.expand(-1, 3, -1, -1), real=False)
    ours = InceptionFeatures(file)
    assert ours.name == "pt_inception.pth (the standard FID network)"
    fid = frechet_distance(*(ours(images / 255).double().numpy() for images in (real, fake)))
    assert fid == pytest.approx(theirs.compute().item(), rel=1e-3)
    assert fid > 1


def test_fid_and_kid_match_torchmetrics_on_many_features():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(60, 8)), random.normal(0.3, 1.5, (60, 8)) @ random.random((8, 8))
    features = torch.nn.Identity()
    features.num_features = 8
    theirs = FrechetInceptionDistance(features)
    theirs.update(torch.from_numpy(first), real=True)
    theirs.update(torch.from_numpy(second), real=False)
    assert frechet_distance(first, second) == pytest.approx(theirs.compute().item(), rel=1e-5)
    kid = KernelDistance(first, second)(np.arange(60), np.arange(60))
    assert kid == pytest.approx(1000 * poly_mmd(torch.from_numpy(first), torch.from_numpy(second)).item())


def test_the_bootstrap_gives_a_means_interval_and_draws_whole_patients():
    values = np.random.default_rng(0).normal(size=100)

    def width(values, patients):
        figure = bootstrap(lambda rows, _: {"mean": values[rows].mean()}, patients, ["x"])["mean"]
        assert figure["low"] < figure["value"] == values.mean() < figure["high"]
        return figure["high"] - figure["low"]

    expected, patients = 2 * 1.96 * values.std() / 10, [str(number) for number in range(100)]
    assert width(values, patients) == pytest.approx(expected, rel=0.2)
    assert width(np.tile(values, 9), patients * 9) == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("shift", [0, 0.5, 3])
def test_boundaries_follow_a_shift_and_not_the_look(shift):
    rows, columns = np.indices((200, 150))
    depth = rows - 60 - 10 * np.sin(columns / 30)
    image = np.interp(depth, [-1, 1, 8, 10, 49, 51, 59, 61], [0.05, 0.7, 0.7, 0.3, 0.3, 0.9, 0.9, 0.15])
    before = retina_boundaries(image)
    assert np.median(np.abs(before - (rows - depth)[0] - [[0], [60]])) < 0.5

    moved = ndimage.shift(image, (shift, 0), order=1, mode="nearest")
    other_look = 0.2 + 0.6 * moved * np.random.default_rng(0).gamma(30, 1 / 30, image.shape)
    np.testing.assert_allclose(boundary_shift(before, retina_boundaries(other_look)), shift, atol=0.25)
