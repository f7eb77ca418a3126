"""MDT-Net's perceptual losses (equations 2 and 3), and ours that holds a translation's anatomy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from monai.networks.layers import gaussian_1d
from torch import Tensor, nn
from torch.nn import functional as F

from retouch_mdt.bscans import ABOVE, ARTEFACT, BELOW, TISSUE
from retouch_mdt.vgg import VGGFeatures

Features = Mapping[str, Tensor]
Grams = dict[str, Tensor]  # by layer: (sample, region, channel, channel)


def gram_matrices(features: Tensor, masks: Tensor) -> Tensor:
    """G: the mean product of every two channels, for each sample apart and over each of its masks.

    `features` is (sample, channel, row, column), and `masks` is (sample, region, row, column) at any resolution.
    """
    weights = F.adaptive_avg_pool2d(masks, (features.shape[2], features.shape[3])).flatten(2)
    weights = weights / weights.sum(dim=2, keepdim=True).clamp(min=1e-3)
    pixels = features.float().flatten(2).transpose(1, 2)
    with torch.autocast(features.device.type, enabled=False):
        if not features.is_cpu:  # picking a region's pixels would make a GPU wait
            return weighted_grams(pixels, weights)
        grams = [_gram(sample, weight) for sample, regions in zip(pixels, weights, strict=True) for weight in regions]
    return torch.stack(grams).unflatten(0, weights.shape[:2])


def weighted_grams(pixels: Tensor, weights: Tensor) -> Tensor:
    """From (sample, pixel, channel) and (sample, region, pixel)."""
    return torch.stack([(pixels * weight[..., None]).mT @ pixels for weight in weights.unbind(1)], dim=1)


def _gram(pixels: Tensor, weight: Tensor) -> Tensor:
    """From the region's own pixels only, so that several regions cost no more than one."""
    inside = weight.nonzero()[:, 0]
    scaled = pixels.index_select(0, inside) * weight[inside, None].sqrt()
    return scaled.T @ scaled


class DomainLoss(nn.Module):
    """Equation 3: the squared distance between Gram matrices, averaged over entries, layers and samples.

    Artefacts never enter a Gram matrix. The two options go beyond the paper.

    Args:
        by_region: compare tissue with tissue, and the dark above and below it likewise. A strip with little retina is
            then not pushed to invent some.
        balanced: scale channels to equal energy, take the entries' roots, and measure relative to the reference. The
            plain loss grows with the fourth power of contrast, and is soonest lowered by washing the image out.
    """

    def __init__(
        self,
        layers: Sequence[str] = ("relu1_2", "relu2_2", "relu3_2", "relu4_2"),
        by_region: bool = False,
        balanced: bool = False,
    ) -> None:
        super().__init__()
        self.layers, self.by_region, self.balanced = list(layers), by_region, balanced

    def masks(self, label: Tensor) -> Tensor:
        """From a batch's map of regions."""
        if self.by_region:
            return torch.cat([label == region for region in (ABOVE, TISSUE, BELOW)], dim=1).float()
        return (label != ARTEFACT).float()

    def grams(self, features: Features, masks: Tensor) -> Grams:
        return {layer: gram_matrices(features[layer], masks) for layer in self.layers}

    def forward(self, features: Features, masks: Tensor, reference: Grams) -> Tensor:
        """`reference` holds a target image's Gram matrices for each sample, or one set for all."""
        shares = masks.sum(dim=(2, 3)) / masks.sum(dim=(1, 2, 3))[:, None].clamp(min=1)
        distances = [self._distance(gram, reference[layer]) for layer, gram in self.grams(features, masks).items()]
        return (torch.stack(distances) * shares).sum(dim=2).mean()

    def _distance(self, gram: Tensor, reference: Tensor) -> Tensor:
        if not self.balanced:
            return (gram - reference).square().mean(dim=(2, 3))
        energy = reference.diagonal(dim1=2, dim2=3).mean(dim=1, keepdim=True)
        scale = (2 * energy + 0.2 * energy.mean(dim=2, keepdim=True) + 1e-8).rsqrt()
        gram, reference = ((g * scale[..., None] * scale[..., None, :] + 0.01).sqrt() for g in (gram, reference))
        return (gram - reference).square().sum(dim=(2, 3)) / reference.square().sum(dim=(2, 3))


class ContentLoss(nn.Module):
    """Equation 2: the mean squared distance between two images' features."""

    def __init__(self, vgg: VGGFeatures, layer: str = "relu4_1") -> None:
        super().__init__()
        self.vgg, self.layer = vgg, layer

    def forward(self, result: Tensor, image: Tensor) -> Tensor:
        first, second = (self.vgg(each, [self.layer])[self.layer].float() for each in (result, image))
        return F.mse_loss(first, second)


class Blur(nn.Module):
    """MONAI's `GaussianFilter` makes its kernel anew on each call, for which a GPU must wait."""

    kernel: Tensor

    def __init__(self, sigma: float) -> None:
        super().__init__()
        self.register_buffer("kernel", gaussian_1d(torch.tensor(sigma), truncated=2.0).view(1, 1, 1, -1))

    def forward(self, image: Tensor) -> Tensor:
        return F.conv2d(F.conv2d(image, self.kernel, padding="same"), self.kernel.mT, padding="same")


class AnatomyLoss(nn.Module):
    """Holds a translation to the image that it started from. Equation 1 has nothing that does.

    Args:
        content: the weight of equation 2, here on the transfer branch and relative to the features' size.
        edges: that of the angle between the two images' gradients, blurred enough to ignore speckle.
        tone: that of their difference when blurred further. It suits a start that has the target's brightness already.
    """

    def __init__(self, vgg: VGGFeatures, content: float, edges: float, tone: float, layer: str = "relu4_1") -> None:
        super().__init__()
        self.vgg, self.layer = vgg, layer
        self.content, self.edges, self.tone = content, edges, tone
        self.fine, self.coarse = Blur(2.0), Blur(4.0)

    def forward(self, translated: Tensor, features: Features, start: Tensor) -> Tensor:
        """`features` are the translation's, and hold `layer`."""
        with torch.autocast(translated.device.type, enabled=False):  # these differences are too fine for bfloat16
            translated = translated.float()
            loss = self.edges * (1 - F.cosine_similarity(self._gradients(translated), self._gradients(start))).mean()
            loss = loss + self.tone * self.coarse(translated - start).square().mean()
        if self.content:
            wanted = self.vgg(start, [self.layer])[self.layer].float()
            loss = loss + self.content * F.mse_loss(features[self.layer].float(), wanted) / wanted.square().mean()
        return loss  # type: ignore[no-any-return]

    def _gradients(self, image: Tensor) -> Tensor:
        blurred = self.fine(image)[..., 4:-4, 4:-4]  # without the rim that the filter's padding darkens
        return torch.cat([blurred.diff(dim=axis).flatten(1) for axis in (2, 3)], dim=1)
