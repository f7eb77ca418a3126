"""The pretrained networks behind FID, KID and LPIPS. Images are grey, from 0 to 1, and of any size."""

from __future__ import annotations

from importlib import resources
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from retouch_mdt.vgg import VGGFeatures
from scanbridge.common.errors import UserError
from scanbridge.common.extras import require_extra
from scanbridge.common.files import PathLike
from scanbridge.networks.pretrained import read_weights, weights_file

INCEPTION = "timm/inception_v3.tv_in1k"
STANDARD_CLASSES = 1008  # the original FID network has these, where torchvision's has 1000
LPIPS_LAYERS = ("relu1_2", "relu2_2", "relu3_3", "relu4_3", "relu5_3")


def _resized(image: Tensor, side: int) -> Tensor:
    return F.interpolate(image, (side, side), mode="bilinear", antialias=True)


class InceptionFeatures(nn.Module):
    """The 2048 pooled features of Inception v3.

    Args:
        source: a hub name or a file. The standard FID weights (`pt_inception-2015-12-05`) are recognised, and run in
            torch-fidelity's network, as torchmetrics runs them. Figures from different weights are not comparable.
    """

    def __init__(self, source: PathLike = INCEPTION) -> None:
        require_extra("perceptual", "Scoring a translator")
        import timm
        from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

        super().__init__()
        path = weights_file(source, "inception")
        weights = read_weights(path)
        self.is_standard = len(weights.get("fc.bias", ())) == STANDARD_CLASSES
        name = Path(source).name if Path(source).is_file() else str(source)
        self.name = f"{name} ({'the' if self.is_standard else 'not the'} standard FID network)"
        try:
            if self.is_standard:
                self.network = FeatureExtractorInceptionV3("fid", ["2048"], feature_extractor_weights_path=str(path))
            else:
                self.network = timm.create_model("inception_v3", num_classes=0)
                self.network.load_state_dict({k: v for k, v in weights.items() if not k.startswith(("fc.", "Aux"))})
        except (RuntimeError, TypeError) as error:
            raise UserError(
                f"{source}: does not hold Inception v3. Give the standard FID weights, or timm's."
            ) from error
        self.eval()

    @torch.no_grad()
    def forward(self, image: Tensor) -> Tensor:
        if self.is_standard:  # it does its own resizing
            return self.network((255 * image).round().byte().expand(-1, 3, -1, -1))[0]  # type: ignore[no-any-return]
        colour = (2 * _resized(image, 299) - 1).expand(-1, 3, -1, -1)
        return self.network(colour.contiguous(memory_format=torch.channels_last))  # type: ignore[no-any-return]


class Lpips(nn.Module):
    """LPIPS 0.1 on VGG-16, with the `lpips` package's linear heads.

    It is in two halves, so that a source image goes through VGG once for all its translations.

    Args:
        side: images are compared at this size.
    """

    def __init__(self, vgg: VGGFeatures, side: int = 256) -> None:
        require_extra("perceptual", "Scoring a translator")
        super().__init__()
        if "relu3_4" in vgg.layers:
            raise UserError(
                f"LPIPS is defined on VGG-16, and {vgg.name} is VGG-19. Score with --set vgg=VGG16_WEIGHTS."
            )
        self.vgg, self.side = vgg, side
        heads = read_weights(Path(str(resources.files("lpips") / "weights/v0.1/vgg.pth")))
        self.heads = nn.ParameterList(heads[f"lin{index}.model.1.weight"] for index in range(len(LPIPS_LAYERS)))

    @torch.no_grad()
    def embed(self, image: Tensor) -> list[Tensor]:
        features = self.vgg(_resized(image, self.side), LPIPS_LAYERS)
        return [F.normalize(features[layer], dim=1, eps=1e-10) for layer in LPIPS_LAYERS]

    @torch.no_grad()
    def forward(self, first: list[Tensor], second: list[Tensor]) -> Tensor:
        """The distance between each pair of embedded images."""
        layers = zip(self.heads, first, second, strict=True)
        return torch.stack([(head * (a - b) ** 2).sum(dim=1).mean(dim=(1, 2)) for head, a, b in layers]).sum(dim=0)
