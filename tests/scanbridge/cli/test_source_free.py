"""Adapting a model without the scans that it was trained on, and with a few corrected cases."""

import shutil

import numpy as np
import pytest
from helpers import TINY, blob_folder, failure, read, run, same_weights, weights

import scanbridge
from scanbridge.planning.plan import Plan
from scanbridge.runs.workflow import Workflow


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    for seed, name in enumerate("ab"):
        blob_folder(folder / name, names=["left", "right"], seed=seed)
    run("train", "--source", folder / "a", "--out", folder / "model", "--steps", 60, *TINY)
    shutil.copytree(folder / "b", folder / "corrected", ignore=shutil.ignore_patterns("case[12]*"))
    return folder


def test_a_single_scan_updates_the_domain_of_its_name_and_leaves_the_other_routes(home, tmp_path, capsys):
    shutil.copytree(home / "corrected/images", tmp_path / "a")  # named like the model's own domain
    run("adapt", "--from", home / "model", "--target", tmp_path / "a", "--out", tmp_path / "run", "--steps", 3)
    assert "Verdict on a:" in capsys.readouterr().out
    before, after = (Plan.of_bundle(path / "bundle") for path in (home / "model", tmp_path / "run"))
    assert [(domain.name, domain.route) for domain in after.domains] == [("a", 1)]
    assert after.model_copy(update={"domains": before.domains}) == before
    old, new = weights(home / "model/bundle"), weights(tmp_path / "run/bundle")
    assert same_weights(old, {name: new[name] for name in old})
    assert scanbridge.load(tmp_path / "run").segment(tmp_path / "a/case0.nii.gz").domain == "a"
    assert "whose licence is Apache-2.0" in (tmp_path / "run/bundle/docs/README.md").read_text()
    assert next(iter(read(tmp_path / "run/metrics.json"))) == "verdicts"


def test_the_configs_alone_give_the_same_model_and_no_label_is_read(home, tmp_path):
    scanbridge.adapt(
        target=[f"x={home / 'b'}", f"y={home / 'corrected'}"], out=tmp_path / "run", start=home / "model", steps=4
    )
    assert [domain.route for domain in Plan.of_bundle(tmp_path / "run/bundle").domains] == [0, 1, 2]
    values = {
        "initial_bundle": home / "model/bundle",
        "target_dir": f"x={home / 'b/images'}",
        "bundle_root": tmp_path / "b",
    }
    Workflow("scanbridge_segmenter", ["train", "adapt", "source_free"], {"steps": 2}, **values).run()
    assert same_weights(weights(tmp_path / "b"), weights(tmp_path / "run/stages/adapt-1/bundle"))


@pytest.mark.parametrize("with_source", [False, True])
def test_corrected_cases_train_along_with_the_unlabelled(home, tmp_path, with_source):
    start = (home / "a", *TINY) if with_source else ("--from", home / "model")
    data = ("--target", home / "b", "--source", f"b={home / 'corrected'}", *start)
    run("adapt", "--out", tmp_path, "--steps", 6, *data)
    assert Plan.of_bundle(tmp_path / "bundle").domain("b").corrected
    curves = read(tmp_path / "stages/adapt-1/history.json")["curves"]
    assert ("source_loss" in curves, np.isfinite(curves["corrections_loss"]).all()) == (with_source, True)
    assert read(tmp_path / "metrics.json")["verdicts"]["b"]["labelled_cases"] == 2  # the third was learned
    advice = read(tmp_path / "metrics.json")["verdicts"]["b"]["advice"][-1]
    assert [name in advice for name in ("case0", "case1", "case2")] == [False, True, True]


def test_it_needs_a_source_or_a_model(home, tmp_path, capsys):
    assert "--from" in failure(capsys, "adapt", "--target", home / "b", "--out", tmp_path)
    arguments = ("--target", home / "b", "--from", home / "model", "--out", tmp_path)
    assert "--source" in failure(capsys, "adapt", "--method", "pnp", *arguments)
