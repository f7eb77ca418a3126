import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import make_plan
from monai.data import MetaTensor

import scanbridge
from scanbridge.inference.inferer import SlabInferer
from scanbridge.transforms.components import KeepLargestPieced


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(
    ("gap", "length", "share"),
    [(1, 4, "9%"), (1, 1, None), (10, 4, None), (30, 20, "33%")],
    ids=["a near piece", "a near speck", "a far blob", "a large far piece"],
)
def test_a_deleted_piece_is_flagged_if_it_may_be_true(axis, gap, length, share):
    """The organ's usual radius is 7 mm, and only the axis along which the pieces lie has voxels of 1 mm."""
    mask = torch.zeros(100, 3, 3, dtype=torch.uint8)
    mask[:40] = mask[40 + gap : 40 + gap + length] = 1
    affine = np.diag([*np.roll([1, 0.1, 0.1], axis), 1])[[2, 0, 1, 3]]
    pred = MetaTensor(mask.movedim(0, axis)[None], affine=torch.from_numpy(affine))
    result = KeepLargestPieced(make_plan())({"pred": pred, "flags": ["earlier"]})
    assert result["pred"].sum() == 40 * 9
    flag = f"organ was found in several pieces, and {share} of it was deleted"
    assert result["flags"] == ["earlier", *[flag] * bool(share)]


@pytest.mark.parametrize(("blank", "is_flagged"), [(np.s_[40], True), (np.s_[45:], False), (np.s_[:0], False)])
def test_even_a_speck_is_flagged_where_blank_slices_divide_the_scan(blank, is_flagged):
    mask, image = torch.zeros(1, 50, 3, 3, dtype=torch.uint8), torch.arange(450.0).view(1, 50, 3, 3)
    mask[0, :40] = mask[0, 41] = 1
    image[0, blank] = -1
    (prediction,) = SlabInferer(make_plan())(image[None], lambda slabs, route: slabs[:, :2])
    result = KeepLargestPieced(make_plan())({"pred": MetaTensor(mask), "prediction": prediction})
    assert result["flags"] == ["organ was found in several pieces, and 2% of it was deleted"] * is_flagged


@pytest.mark.slow
def test_a_real_liver_that_blank_slices_divide_is_flagged(real_data):
    model, scan = scanbridge.load("abdomen"), nib.load(real_data / "abdomen/mr/imagesTs/mr_37.nii.gz")
    voxels = scan.get_fdata(dtype=np.float32)
    assert model.segment(voxels, "mr", scan.affine).flags == []
    voxels[..., 27:29] = 0
    assert any(flag.startswith("liver was found in several") for flag in model.segment(voxels, "mr", scan.affine).flags)
