"""The papers that a trained model rests on, told from its network and from what its stages ran with."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from scanbridge.sharing.training_record import StageRecord

NETWORKS = {
    "convnext": "ConvNeXt: Liu et al., CVPR 2022",
    "unet": "U-Net: Ronneberger et al., MICCAI 2015",
    "deeplabv3plus": "DeepLabV3+: Chen et al., ECCV 2018",
    "hrnet": "HRNet: Wang et al., IEEE TPAMI 2020",
    "dilated": "PnP-AdaNet: Dou et al., arXiv 1812.07907",
    "mdt": "MDT-Net: Song et al., arXiv 2203.06363",
    "cyclegan": "CycleGAN: Zhu et al., ICCV 2017",
    "stargan2": "StarGAN v2: Choi et al., CVPR 2020",
    "adain": "AdaIN: Huang and Belongie, ICCV 2017",
    "stylebank": "StyleBank: Chen et al., CVPR 2017",
}
SLAUG = "Random intensity curves (SLAug): Su et al. 2023"
GIN = "Random convolutions (GIN): Ouyang et al. 2022"
MIC = "Masked image consistency (MIC): Hoyer et al. 2023"
# By the argument of `RandAppearanced` that turns each on.
APPEARANCE = {"curves": SLAUG, "structures": SLAUG, "convolutions": GIN, "hide": MIC}
CASCADE = "Locating, then segmenting: Payer et al. 2017"
DANN = "DANN: Ganin et al., JMLR 2016"
ADDA = "ADDA: Tzeng et al., CVPR 2017"
ADABN = "AdaBN: Li et al., arXiv 1603.04779"


def references_of(network: str, stages: Sequence[StageRecord]) -> list[str]:
    """Empty for a user's own network that was trained plainly."""
    cited = [NETWORKS[network]] if network in NETWORKS else []
    return list(dict.fromkeys([*cited, *(paper for stage in stages for paper in _used_by(stage, network))]))


def _used_by(stage: StageRecord, network: str) -> Iterator[str]:
    name, settings = stage["stage"], stage["settings"]
    for argument, paper in APPEARANCE.items():
        owners = [key.removesuffix(argument) for key in settings if key.endswith(f"#{argument}")]
        if any(settings[owner + argument] and settings.get(f"{owner}share", 1) for owner in owners):
            yield paper
    if name == "fine-tune":  # it leaves the appearance at its defaults, which are not recorded
        yield from (SLAUG, GIN)
    elif name == "cascade":
        yield CASCADE
    elif (
        name.startswith("adapt") and network == "dilated" and "rounds" not in settings
    ):  # only self-training has rounds
        # PnP-AdaNet's rivals share its network and its stage's name, and differ in their critics.
        if "reversal" in settings:
            yield DANN
        elif "mask_ratio" not in settings:
            yield ADABN
        elif not settings["mask_ratio"]:
            yield ADDA
