import json
from pathlib import Path

import numpy as np
import pytest
from helpers import make_plan
from PIL import Image

from scanbridge.data.study import Study
from scanbridge.planning.plan import Plan
from scanbridge.planning.planner import Planner

DOMAIN = {"name": "a", "role": "source", "hounsfield": False, "window": None}
DOMAIN |= {"appearance": {"mean": [0], "spread": [1]}}


def old_plan(version, **changes):
    geometry = {"plane": "axial", "spacing": [1, 1, 1], "patch": [16, 16]} | changes.pop("geometry", {})
    labels = [{"name": "x", "value": 1, "one_piece": True, "offset": [0] * 3, "spread": [1] * 3, "volume": 1}]
    content = {"format_version": version, "bundle": "b", "network": {"name": "unet"}, "geometry": geometry}
    return Plan.parsed(content | {"domains": [DOMAIN], "labels": labels} | changes, Path("plan.json"))


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_plan_becomes_separate_facts(version, tmp_path):
    def facts(plan):
        plan.save(tmp_path / "plan.json")
        assert Plan.load(tmp_path / "plan.json") == plan
        return plan.task, plan.oct, plan.geometry.dimensions, plan.geometry.plane, plan.geometry.mirror

    pictures = {"plane": "bscan", "unit": "pixel"}
    assert facts(old_plan(version)) == ("segment", False, 3, "axial", False)
    assert facts(old_plan(version, geometry={"plane": "bscan"})) == ("segment", True, 2, None, True)
    assert facts(old_plan(version, geometry=pictures)) == ("segment", False, 2, None, True)
    assert facts(old_plan(version, geometry=pictures, labels=[])) == ("translate", True, 2, None, True)
    assert [old_plan(version, cascade=cascade).locator_route for cascade in (False, True)] == [None, 0]
    assert old_plan(version, domains=[DOMAIN | {"sureness": 0.9}]).domains[0].usual_confidence == 0.9


def test_a_plan_file_may_use_the_old_words(tmp_path):
    (tmp_path / "part.json").write_text(json.dumps({"geometry": {"plane": "bscan"}}))
    geometry = make_plan().overridden_by(tmp_path / "part.json").geometry
    assert (geometry.dimensions, geometry.plane) == (2, None)


@pytest.mark.parametrize(("right_value", "mirror"), [(1, True), (2, False)])
def test_pictures_are_2d_and_are_mirrored_unless_their_structures_have_sides(tmp_path, right_value, mirror):
    label = np.zeros((40, 60), np.uint8)
    label[8:32, 8:24], label[8:32, 36:52] = 1, right_value
    for kind, pixels in (("images", 100 * (label > 0).astype(np.uint8)), ("labels", label)):
        (tmp_path / kind).mkdir()
        Image.fromarray(pixels).save(tmp_path / kind / "chest.png")
    plan = Planner(Study(tmp_path), "scanbridge_segmenter", "unet", "cpu", 32).make()
    assert (plan.oct, plan.geometry.dimensions, plan.geometry.plane, plan.geometry.mirror) == (False, 2, None, mirror)


def test_format_3_gets_a_patch_of_three_axes_and_an_anatomy_and_its_added_domains_answer():
    domains = [DOMAIN, DOMAIN | {"name": "b", "added": True}, DOMAIN | {"name": "c", "added": True}]
    plan = old_plan(3, geometry={"adjacent_slices": 5}, domains=domains)
    assert (plan.geometry.patch, plan.labels[0].anatomy.volume) == ((5, 16, 16), 1)
    assert [domain.name for domain in plan.answering()] == ["c"]


@pytest.mark.parametrize(
    ("geometry", "patch"), [({"patch": [32, 48]}, (3, 32, 48)), ({"adjacent_slices": 1}, (1, 16, 16))]
)
def test_a_plan_file_may_give_a_part_of_the_patch_and_of_the_anatomy(tmp_path, geometry, patch):
    (tmp_path / "part.json").write_text(json.dumps({"geometry": geometry, "labels": [{"name": "organ", "volume": 5}]}))
    plan = make_plan().overridden_by(tmp_path / "part.json")
    assert (plan.geometry.patch, plan.labels[0].anatomy.volume, plan.labels[0].anatomy.one_piece) == (patch, 5, True)
