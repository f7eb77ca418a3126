import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import make_plan, save, with_usual
from monai.data import MetaTensor

from scanbridge.io.reading import read_image
from scanbridge.prediction import Grid, Prediction, Probabilities
from scanbridge.prediction.grid import likeliest_classes
from scanbridge.prediction.likeliest import likeliest
from scanbridge.transforms import (
    KeepLargestPieced,
    LoadScand,
    NormalizeDomaind,
    OrientToPland,
    ResampleToPland,
    RestoreGridd,
)


def normalised(values, window):
    item = {"image": MetaTensor(torch.tensor(values, dtype=torch.float32).view(1, 1, 1, -1)), "domain": "a"}
    return NormalizeDomaind(make_plan(window=window))(item)["image"].numpy().ravel()


def test_full_range_ct_looks_like_windowed_ct():
    np.testing.assert_allclose(normalised([-3024, -125, 75, 275, 3000], [-125, 275]), [-1, -1, 1, 3, 3], atol=1e-6)


def test_mr_is_cut_and_z_scored():
    values = np.append(np.arange(99.0), 1e6)
    cut = np.minimum(values, np.percentile(values, 98))
    np.testing.assert_allclose(normalised(7 * values, None), (cut - cut.mean()) / cut.std(), atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_a_ball_keeps_its_place_through_resampling_and_back(tmp_path, seed):
    random = np.random.default_rng(seed)
    axes = np.eye(3)[random.permutation(3)] * random.choice([-1, 1], 3) * random.uniform(0.8, 2.2, 3)
    affine = nib.affines.from_matvec(axes, random.uniform(-50, 50, 3))
    shape = random.integers(30, 44, 3)
    points = nib.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    centre = nib.affines.apply_affine(affine, shape * random.uniform(0.42, 0.58, 3))
    ball = np.linalg.norm(points - centre, axis=-1) < 9

    plan = make_plan(plane=random.choice(["axial", "coronal", "sagittal"]).item(), spacing=[2, 1.5, 1.5])
    item = LoadScand()({"image": save(tmp_path / "a.nii", ball.astype(np.float32), affine=affine)})
    item = ResampleToPland(plan)(OrientToPland(plan)(item))
    image = item["image"]
    np.testing.assert_allclose(image.pixdim, [2, 1.5, 1.5], rtol=0.05)
    weights = image.numpy()[0]
    centroid = (np.indices(weights.shape) * weights).sum(axis=(1, 2, 3)) / weights.sum()
    np.testing.assert_allclose(nib.affines.apply_affine(image.affine.numpy(), centroid), points[ball].mean(0), atol=0.1)

    probabilities = Probabilities.of(torch.cat([1 - image, image]).as_tensor())
    grid = Grid(read_image(tmp_path / "a.nii"), plan.geometry.plane, plan.geometry.spacing)
    restored = RestoreGridd()(item | {"pred": Prediction.of_probabilities(probabilities, grid)})["pred"]
    np.testing.assert_allclose(restored.affine, affine, atol=1e-4)
    assert (restored.numpy()[0] != ball).sum() < 0.1 * ball.sum()


@pytest.mark.parametrize("seed", range(12))
def test_restoring_slice_by_slice_gives_the_plain_result(seed):
    random = np.random.default_rng(seed)
    logits = torch.from_numpy(random.normal(size=(4, *random.integers(1, 14, 3)))).float()
    logits[0] += seed % 4  # from structures everywhere to a few specks
    probabilities, size = logits.softmax(dim=0), random.integers(1, 40, 3).tolist()
    plain = torch.nn.functional.interpolate(probabilities[None], size, mode="trilinear")[0]
    best, second = plain.topk(2, dim=0).values
    decided = best - second > 1e-5
    assert decided.float().mean() > 0.99
    assert torch.equal(
        likeliest_classes(Probabilities.of(probabilities), size)[decided], plain.argmax(dim=0)[decided].byte()
    )


def test_shrinking_averages_rather_than_aliases():
    stripes = MetaTensor((torch.arange(48) % 2).float().expand(1, 48, 48, 48))
    shrunk = ResampleToPland(make_plan(spacing=[3, 3, 3]))({"image": stripes})["image"]
    assert (shrunk - 0.5).abs().max() < 0.1


def test_only_one_piece_structures_lose_their_small_components():
    mask = MetaTensor(torch.tensor([1, 1, 0, 1], dtype=torch.uint8).view(1, 1, 1, 4))
    plan = make_plan()
    scattered = plan.model_copy(update={"labels": [with_usual(plan.labels[0], one_piece=False)]})
    assert KeepLargestPieced(plan)({"pred": mask})["pred"].flatten().tolist() == [1, 1, 0, 0]
    assert KeepLargestPieced(scattered)({"pred": mask})["pred"].flatten().tolist() == [1, 1, 0, 1]


@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, 1), (-1, -1, 1), (1, 1, -1)])
def test_scaling_leaves_the_loaded_scan_as_it_was(signs):
    plan, voxels = make_plan(window=[0, 1]), 5 * torch.rand(1, 4, 5, 6).permute(0, 3, 2, 1)
    item = {"image": MetaTensor(voxels.clone(), affine=torch.diag(torch.tensor([*signs, 1.0]))), "domain": "a"}
    oriented = OrientToPland(plan)(item)
    copied = NormalizeDomaind(plan)(oriented)["image"]
    assert copied.max() == 3 < oriented["image"].max()
    assert torch.equal(NormalizeDomaind(plan, in_place=True)(oriented)["image"], copied)
    assert torch.equal(item["image"].as_tensor(), voxels)


def test_the_likeliest_class_is_the_first_of_equals():
    values = torch.randint(4, (256, 9, 30), generator=torch.Generator().manual_seed(0)).float()
    values[255, 0, 0] = 9
    np.testing.assert_array_equal(likeliest(values), values.numpy().argmax(axis=0))
