"""MONAI dictionary transforms. A volume on the plan's grid is indexed (channel, slice, row, column)."""

from scanbridge.transforms.appearance import RandAppearanced
from scanbridge.transforms.assess import AssessMaskd
from scanbridge.transforms.augment import RandSlabAffined
from scanbridge.transforms.components import KeepLargestPieced
from scanbridge.transforms.load import LoadScand
from scanbridge.transforms.normalize import NormalizeDomaind
from scanbridge.transforms.orient import OrientToPland
from scanbridge.transforms.resample import ResampleToPland
from scanbridge.transforms.restore import RestoreGridd
from scanbridge.transforms.route import RouteDomaind
from scanbridge.transforms.save import SaveMaskd
from scanbridge.transforms.score import ScoreMaskd

__all__ = [
    "AssessMaskd",
    "KeepLargestPieced",
    "LoadScand",
    "NormalizeDomaind",
    "OrientToPland",
    "RandAppearanced",
    "RandSlabAffined",
    "ResampleToPland",
    "RestoreGridd",
    "RouteDomaind",
    "SaveMaskd",
    "ScoreMaskd",
]
