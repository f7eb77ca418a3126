import numpy as np
import pytest
import torch
from helpers import make_plan, save
from monai.data import MetaTensor
from PIL import Image
from scipy import ndimage

from scanbridge.data.study import Study
from scanbridge.planning.planner import Planner
from scanbridge.transforms import NormalizeDomaind


def planned_angle(folder, draw):
    random = np.random.default_rng(0)
    for number in range(8):
        label = np.repeat(draw(*np.mgrid[-32:32, -32:32], random)[..., None], 4, axis=2).astype(np.uint8)
        save(folder / f"images/case{number}.nii.gz", (label + random.random(label.shape)).astype("f4"), (1, 1, 8))
        save(folder / f"labels/case{number}.nii.gz", label, (1, 1, 8))
    return Planner(Study(folder), "scanbridge_segmenter", "convnext", "cpu", None).make().geometry.any_angle


def disc(x, y, centre, radius=6):
    return np.hypot(x - centre[0], y - centre[1]) < radius


def pair(x, y, angle):
    centre = 12 * np.array([np.cos(angle), np.sin(angle)])
    return disc(x, y, centre) + 2 * disc(x, y, -centre)


@pytest.mark.parametrize(
    ("draw", "any_angle"),
    [
        (lambda x, y, r: 1 * disc(x, y, c := r.uniform(-9, 9, 2), 10) + disc(x, y, c), True),
        (lambda x, y, r: pair(x, y, r.uniform(0, 2 * np.pi)), True),
        (lambda x, y, r: pair(x, y, r.uniform(-0.2, 0.2)), False),
        (lambda x, y, r: disc(x, y, r.uniform(-2, 2, 2) + np.array([18, 0])), False),
    ],
    ids=["rings", "a pair at any angle", "a pair side by side", "one on the right"],
)
def test_the_labels_say_whether_scans_have_a_fixed_angle(tmp_path, draw, any_angle):
    assert planned_angle(tmp_path, draw) == any_angle


def picture_folder(folder, draw, cases):
    random = np.random.default_rng(0)
    for number in range(cases):
        for kind, pixels in zip(("images", "labels"), draw(*np.mgrid[-32:32, -32:32], random), strict=True):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / kind / f"case{number}.png")
    return folder


def lesion_in(grain):
    def draw(y, x, random):
        lesion = disc(x, y, random.uniform(-12, 12, 2))
        tissue = ndimage.gaussian_filter(random.normal(size=x.shape), grain)
        return (128 + 30 * tissue / tissue.std() - 40 * lesion).clip(0, 255), lesion

    return draw


@pytest.mark.parametrize(
    ("source", "target", "any_angle"), [((2, 8), (2, 6), False), ((2, 8), (8, 2), True), ((3, 3), (3, 3), True)]
)
def test_pictures_with_like_layers_in_all_domains_stay_upright(tmp_path, source, target, any_angle):
    folders = [picture_folder(tmp_path / name, lesion_in(grain), 6) for name, grain in (("a", source), ("b", target))]
    plan = Planner(Study(*folders), "scanbridge_segmenter", "convnext", "cpu", None).make()
    assert plan.geometry.any_angle == any_angle


def test_slices_at_many_levels_of_an_axial_heart_stay_upright(real_data):
    plan = Planner(Study(real_data / "heart_slices/mr"), "scanbridge_segmenter", "convnext", "cpu", None).make()
    assert (plan.geometry.any_angle, plan.geometry.mirror) == (False, False)


@pytest.mark.parametrize(("side", "on_grid"), [(500, 250), (550, 275), (2000, 287.5), (100, 250 / 1.15)])
def test_a_picture_from_another_camera_is_brought_near_the_usual_size(side, on_grid):
    geometry = make_plan(dimensions=2, plane=None, unit="pixel", spacing=[1, 2, 2], picture_side=500).geometry
    assert side * geometry.zooms((1, side, side), (1, 1, 1))[1:] == pytest.approx([on_grid] * 2)


def test_padding_does_not_change_the_contrast():
    plan = make_plan()
    plan.domains[0].scaling["grey"] = plan.domains[0].scalings[0].model_copy(update={"by_tissue": True})
    body = torch.from_numpy(np.random.default_rng(0).normal(2000, 100, (1, 4, 30, 30))).float()

    def scaled(border):
        image = MetaTensor(torch.nn.functional.pad(body, [border] * 4))
        return NormalizeDomaind(plan)({"image": image, "domain": "a"})["image"][..., border:-border, border:-border]

    torch.testing.assert_close(scaled(1), scaled(20), atol=0.02, rtol=0)
    assert float(scaled(20).std()) == pytest.approx(1, abs=0.02)
