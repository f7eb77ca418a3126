"""A method that branches and chooses, as docs/development.md shows it."""

import json
import re

import pytest
from helpers import ROOT, TINY, blob_folder, run, same_weights, weights

from scanbridge.runs import methods
from scanbridge.runs.request import Request
from scanbridge.runs.resolving import resolve


@pytest.fixture
def branching(monkeypatch):
    listed = methods.read_json(methods.BUNDLES / "methods.json")
    stages = re.search(r"```json\n(.*?)```", (ROOT / "docs/development.md").read_text(encoding="utf-8"), re.S)[1]
    listed["adapt"]["best"] = {"about": "the better of two", "stages": json.loads(stages)}
    monkeypatch.setattr(methods, "read_json", lambda path: listed)


@pytest.mark.parametrize(("good", "poor"), [("plain", "varied"), ("varied", "plain")])
def test_the_better_branch_is_kept(branching, tmp_path, good, poor):
    data = ("--source", blob_folder(tmp_path / "a"), "--target", blob_folder(tmp_path / "b", cases=2, seed=1))
    run(
        "adapt",
        "--method",
        "best",
        *data,
        "--out",
        tmp_path / "run",
        *TINY,
        f"{good}.steps=50",
        f"{poor}.steps=1",
        "varied.appearance#share=0",
    )
    assert same_weights(weights(tmp_path / "run/bundle"), weights(tmp_path / f"run/stages/{good}/bundle"))


def test_resolving_writes_nothing_and_gives_every_branch_the_options(branching, tmp_path):
    data = [blob_folder(tmp_path / "a")], [blob_folder(tmp_path / "b", seed=1)]
    resolved = resolve(Request("adapt", "best", tmp_path / "run", *data, network="unet"))
    assert {stage: plan.network.name for stage, plan in resolved.plans.items()} == {"plain": "unet", "varied": "unet"}
    assert not (tmp_path / "run").exists()


def test_each_target_goes_on_from_the_one_before():
    stages = methods.stages_of("adapt", "bridge", "cpu", 2)
    assert [(stage.title, stage.after) for stage in stages] == [
        ("train", ()),
        ("adapt-1", ("train",)),
        ("adapt-2", ("adapt-1",)),
    ]
