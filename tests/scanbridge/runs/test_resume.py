import json
import shutil
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock
from helpers import TINY, adapt_arguments, blob_folder, failure, read, run, same_weights, weights

from scanbridge import installed
from scanbridge.common.errors import UserError
from scanbridge.runs.workflow import Workflow


def wide_target(heart, out, method):
    """CT to MR, so that the located fields are part of what must resume."""
    data = ("--source", heart / "ct_train", "--target", heart / "mr_train")
    data += ("--method", method)
    return ("adapt", *data, "--out", out, *TINY, "checkpoint_seconds=0", "train.steps=40", "adapt.steps=40")


def kill_after(arguments, checkpoint, step):
    process = subprocess.Popen([sys.executable, "-m", "scanbridge", *map(str, arguments)])
    try:
        while not (checkpoint.is_file() and torch.load(checkpoint, weights_only=True)["step"] >= step):
            assert process.poll() is None, "the run ended before it could be killed"
            time.sleep(0.02)
    finally:
        process.kill()
        process.wait()
    assert torch.load(checkpoint, weights_only=True)["step"] < 40


@pytest.mark.slow
@pytest.mark.parametrize("method", ["pnp", "bridge"])
def test_a_killed_run_resumes_to_the_same_weights(heart, tmp_path, method):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    run(*wide_target(heart, whole, method))
    for stage in ("train", "adapt-1"):
        kill_after(wide_target(heart, broken, method), broken / "stages" / stage / "checkpoint.pt", 9)
        assert not (broken / "bundle").exists()
    run(*wide_target(heart, broken, method))
    assert same_weights(weights(whole / "bundle"), weights(broken / "bundle"))
    assert read(whole / "stages/adapt-1/history.json") == read(broken / "stages/adapt-1/history.json")


@pytest.mark.parametrize("method", ["pnp", "bridge"])
def test_target_labels_change_nothing(heart, tmp_path, method):
    data = shutil.copytree(heart, tmp_path / "data")
    for label in (data / "mr_train").glob("*_label.nii.gz"):
        label.unlink()
    for folder, out in ((heart, "with"), (data, "without")):
        run(*wide_target(folder, tmp_path / out, method), "train.steps=6", "adapt.steps=12")
    assert same_weights(weights(tmp_path / "with/bundle"), weights(tmp_path / "without/bundle"))
    assert read(tmp_path / "with/bundle/plan.json") == read(tmp_path / "without/bundle/plan.json")
    assert read(tmp_path / "without/metrics.json")["domains"]["mr"]["after"] is None


def test_damaged_target_labels_cannot_stop_the_bundle(heart, tmp_path, capsys):
    data = shutil.copytree(heart, tmp_path / "data")
    for label in (data / "ct_train").glob("*_label.nii.gz"):
        label.write_bytes(b"not a scan")
    assert "The bundle is complete" in failure(capsys, *adapt_arguments(data, tmp_path / "run", "--steps", 4))
    assert (tmp_path / "run/bundle/models/model.pt").is_file()


@pytest.mark.parametrize(("change", "word"), [(("--steps", 9), "--steps"), (("--seed", 1), "--seed")])
def test_a_changed_setting_is_refused(heart, adapted, capsys, change, word):
    message = failure(capsys, *adapt_arguments(heart, adapted, "train.steps=300", "adapt.steps=60", *change))
    assert word in message
    assert "--from" in message


def test_a_config_run_again_with_any_other_setting_is_refused(tmp_path):
    paths = {"dataset_dir": blob_folder(tmp_path / "a"), "bundle_root": tmp_path / "bundle"}

    def train(ids):
        Workflow("scanbridge_segmenter", ["train"], {"steps": 2, "patch": 32} | ids, **paths).run()

    train({})
    train({"checkpoint_seconds": 5})
    for name, value, earlier in [
        ("augmentation#zoom", 0.1, 0.3),
        ("optimizer#betas", [0.5, 0.9], "unset"),
        ("train#sampler#foreground_share", 0.9, "@foreground_share"),
        ("lr_scheduler#warmup_multiplier", 0.5, 0.1),
        ("learning_rate", 0.1, 0.003),
        ("seed", 1, 0),
    ]:
        with pytest.raises(UserError, match=rf"made with {name}(#0)? {earlier}, not"):
            train({name: value})
    blob_folder(tmp_path / "a", cases=1, seed=5)
    with pytest.raises(UserError, match="made with other data"):
        train({})


def test_a_bundle_records_the_settings_that_were_used(tmp_path, monkeypatch, capsys):
    data = ("--source", blob_folder(tmp_path / "a"), "--target", blob_folder(tmp_path / "b", seed=1))
    command = ("adapt", *data, "--out", tmp_path / "run", "--steps", 8, *TINY, "train.learning_rate=0.02")
    run(*command)
    run("export", tmp_path / "run", "--out", tmp_path / "shared")
    stages = read(tmp_path / "shared/training.json")["stages"]
    assert [(s["stage"], s["settings"]["learning_rate"]) for s in stages] == [("train", 0.02), ("adapt-1", 0.001)]
    assert "| train | 2 | 4 | 0.02 |" in (tmp_path / "shared/docs/README.md").read_text(encoding="utf-8")

    edited = shutil.copytree(installed.BUNDLES, tmp_path / "bundles", ignore=shutil.ignore_patterns("pretrained"))
    config = edited / "scanbridge_segmenter/configs/adapt.json"
    config.write_text(json.dumps(read(config) | {"learning_rate": 0.5}))
    monkeypatch.setattr(installed, "BUNDLES", edited)
    assert "learning_rate was edited in the configs of its stage adapt-1" in failure(capsys, *command)


def test_changed_data_is_refused(tmp_path, capsys):
    command = ("train", "--source", blob_folder(tmp_path / "a"), "--out", tmp_path / "run", "--steps", 2, *TINY)
    run(*command)
    blob_folder(tmp_path / "a", cases=1, seed=5)
    assert "other data" in failure(capsys, *command)


@pytest.mark.slow
def test_minutes_become_steps_once(tmp_path):
    data = ("--source", blob_folder(tmp_path / "a"), "--target", blob_folder(tmp_path / "b", seed=1))
    command = ("adapt", "--method", "pnp", *data, "--out", tmp_path / "run", "--minutes", 0.5, *TINY, "warmup_steps=25")
    run(*command)
    steps, first = read(tmp_path / "run/run.json")["steps"], weights(tmp_path / "run/bundle")
    run(*command)
    assert read(tmp_path / "run/run.json")["steps"] == steps
    assert same_weights(first, weights(tmp_path / "run/stages/adapt-1/bundle"))


def test_from_starts_at_the_models_weights(heart, adapted, tmp_path, capsys):
    arguments = ("--source", heart / "mr_train", "--out", tmp_path / "run", "--steps", 1, "--set", "learning_rate=0")
    assert "adapt --from" in failure(capsys, "train", "--from", adapted, *arguments)
    run("train", "--from", adapted / "stages/train", *arguments)
    name = "source.conv1.weight"
    assert torch.equal(weights(tmp_path / "run/bundle")[name], weights(adapted / "bundle")[name])


def test_an_adapted_model_goes_on_without_its_stale_module_and_with_new_targets(heart, adapted, tmp_path):
    data = ("--source", heart / "mr_train", "--target", f"new={heart / 'ct_train'}")
    run("adapt", "--method", "pnp", "--from", adapted, *data, "--out", tmp_path, "--steps", 4, "--set", "depth=rm4")
    assert not any(name.startswith("dams") for name in weights(tmp_path / "stages/train/bundle"))
    assert [(d["name"], d["route"]) for d in read(tmp_path / "bundle/plan.json")["domains"]] == [("mr", 0), ("new", 1)]


def test_a_finished_run_is_guarded_without_its_checkpoints(tmp_path, capsys):
    command = ("train", "--source", blob_folder(tmp_path / "a"), "--out", tmp_path / "run", *TINY, "--steps")
    run(*command, 2)
    (tmp_path / "run/stages/train/checkpoint.pt").unlink()
    assert "--steps 2, not 3" in failure(capsys, *command, 3)


def test_a_run_needs_a_folder_of_its_own(heart, tmp_path, capsys):
    with FileLock(tmp_path / ".lock"):
        assert "another run" in failure(capsys, *adapt_arguments(heart, tmp_path))
    (tmp_path / "thesis.txt").touch()
    assert "not a run" in failure(capsys, *adapt_arguments(heart, tmp_path))


def test_divergence_stops_the_run_without_a_bundle(tmp_path, capsys):
    arguments = ("--source", blob_folder(tmp_path / "a"), "--out", tmp_path / "run", "--steps", 20)
    assert "diverged" in failure(capsys, "train", *arguments, *TINY, "learning_rate=1e30")
    assert not (tmp_path / "run/bundle").exists()
