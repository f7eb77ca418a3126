import itertools
import shutil
from types import SimpleNamespace

import pytest
from helpers import TINY, blob_folder, failure

from scanbridge.common.errors import UserError
from scanbridge.runs import scoring
from scanbridge.runs.budget import share_steps, steps_in
from scanbridge.runs.request import Request
from scanbridge.runs.resolving import resolve
from scanbridge.runs.training import run_training

DEFAULTS = {"train": 3000, "adapt": 1000}


@pytest.mark.parametrize("total", [2, 3, 17, 4001])
def test_steps_add_up(total):
    steps = share_steps(total, DEFAULTS, {})
    assert sum(steps.values()) == total
    assert steps["adapt"] == pytest.approx(total / 4, abs=1)
    assert min(steps.values()) >= 1


def test_a_fixed_stage_keeps_its_steps():
    assert share_steps(100, DEFAULTS, {"train": 30}) == {"train": 30, "adapt": 70}
    with pytest.raises(UserError, match="does not fit"):
        share_steps(1, DEFAULTS, {})


def test_minutes_become_steps_in_the_presets_proportion():
    assert steps_in(60, DEFAULTS, {}, {"train": 0.1, "adapt": 0.3}) == {"train": 300, "adapt": 100}


def test_a_budget_that_buys_next_to_no_steps_is_refused(tmp_path, capsys):
    command = ("train", "--source", blob_folder(tmp_path / "a"), "--out", tmp_path / "run", *TINY)
    assert "too little time to learn anything" in failure(capsys, *command, "--minutes", 0.001)
    assert not list(tmp_path.rglob("checkpoint.pt"))


def test_a_targets_labels_change_no_estimate_and_so_no_number_of_steps(tmp_path, monkeypatch):
    source, target = blob_folder(tmp_path / "a"), blob_folder(tmp_path / "b", cases=6, seed=1)
    options = {"steps": 2, "overrides": {"patch": 32}, "scored": False}
    request = Request("adapt", "none", tmp_path / "run", [source], [target], **options)
    run_training(request)
    monkeypatch.setattr(scoring, "time", SimpleNamespace(monotonic=itertools.count().__next__))  # a second a scan
    labelled = scoring.scoring_seconds(resolve(request), request.out / "bundle", tmp_path / "first")
    shutil.rmtree(target / "labels")
    assert scoring.scoring_seconds(resolve(request), request.out / "bundle", tmp_path / "second") == labelled > 0
