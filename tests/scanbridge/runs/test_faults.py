"""Kills, full disks and NaN: nothing is lost, and the same command resumes."""

import os
import resource
import shutil
import signal
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
from helpers import blob_case, blob_folder, failure, finished, process, run, same_weights, save_itk, voxels, weights
from ignite.engine import Events
from monai.bundle import run as bundle_run

from scanbridge.common.errors import UserError
from scanbridge.installed import installed_bundle
from scanbridge.runs.workflow import Workflow


@pytest.fixture
def data(tmp_path):
    return blob_folder(tmp_path / "a"), blob_folder(tmp_path / "b", ct=True, seed=1)


def training(data, root, **ids):
    ids = {"steps": 6, "patch": 32, "batch_size": 2, "checkpoint_seconds": 0} | ids
    return Workflow("mmwhs_pnp_adanet", ["train"], ids, dataset_dir=data[0], bundle_root=root)


@contextmanager
def disk_with_room_for(size):
    """No file may grow past this size, and writing more fails as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def last_step(root):
    checkpoint = torch.load(f"{root}_work/train/checkpoint.pt", weights_only=True)
    assert all(value.isfinite().all() for value in checkpoint["state"]["network"].values())
    return checkpoint["step"]


@pytest.mark.parametrize("fault", ["full disk", "NaN loss", "NaN weights"])
def test_a_fault_leaves_the_last_checkpoint_and_the_run_resumes(data, tmp_path, fault):
    trainer = training(data, tmp_path / "model")["train#trainer"]

    def strike():
        if fault == "full disk":
            trainer.while_running.enter_context(disk_with_room_for(500_000))
        else:
            next(trainer.network.parameters()).data.fill_(float("nan"))

    when = Events.ITERATION_COMPLETED if fault == "NaN weights" else Events.ITERATION_STARTED
    trainer.add_event_handler(when(once=4), strike)
    with pytest.raises(UserError, match="checkpoint.pt: cannot be written" if fault == "full disk" else "diverged"):
        trainer.run()
    assert last_step(tmp_path / "model") == 3
    assert not list(tmp_path.rglob(".partial-*"))

    for name in ("model", "unbroken"):
        training(data, tmp_path / name).run()
    assert same_weights(weights(tmp_path / "model"), weights(tmp_path / "unbroken"))


def test_a_full_disk_leaves_an_earlier_bundle_whole(data, tmp_path):
    root = tmp_path / "model"
    Workflow(
        "mmwhs_pnp_adanet",
        ["train"],
        {"steps": 2, "patch": 32},
        dataset_dir=data[0],
        target_dir=data[1],
        bundle_root=root,
    ).run()
    before = {file: file.read_bytes() for file in root.rglob("*") if file.is_file()}
    writer = Workflow("mmwhs_pnp_adanet", ["train", "adapt"], bundle_root=root)["bundle_writer"]
    with disk_with_room_for(100_000), pytest.raises(UserError, match="cannot be written"):
        writer.write()
    assert {file: file.read_bytes() for file in root.rglob("*") if file.is_file()} == before


def test_two_of_monais_runs_cannot_share_a_folder(data, tmp_path):
    first = training(data, tmp_path / "model")["train#trainer"]
    first.add_event_handler(Events.ITERATION_COMPLETED(once=2), lambda: training(data, tmp_path / "model").run())
    with pytest.raises(UserError, match="another run is using it"):
        first.run()


def test_other_preprocessing_does_not_find_the_cache(data, tmp_path):
    for top in (1, 1000):
        scaled = {"preprocessing#transforms#3": {"_target_": "ScaleIntensityd", "keys": "image", "maxv": top}}
        assert top / 2 < training(data, tmp_path / "model", **scaled)["train#dataset"].volume(0).image.max() <= top


def test_a_scan_does_not_replace_the_mask_of_another_with_its_name(heart, adapted, tmp_path, capsys):
    for patient in "12":
        (tmp_path / patient).mkdir()
        shutil.copy(heart / f"ct_train/ct_train_100{patient}_image.nii.gz", tmp_path / patient / "ct.nii.gz")
    run("segment", adapted, tmp_path / "1", "--out", tmp_path / "out")
    assert "another scan" in failure(capsys, "segment", adapted, tmp_path / "2", "--out", tmp_path / "out")
    run("segment", adapted, (tmp_path / "1").rename(tmp_path / "moved"), "--out", tmp_path / "out")


def test_a_bundle_that_only_lends_its_config_is_not_trained_into(data, adapted, tmp_path):
    lender = shutil.copytree(adapted / "bundle", tmp_path / "lender")
    for root, ids in (
        (lender, {"initial_bundle": str(adapted / "bundle")}),
        (installed_bundle("mmwhs_pnp_adanet"), {}),
    ):
        with pytest.raises(RuntimeError) as raised:
            bundle_run(config_file=str(root / "configs/train.json"), dataset_dir=str(data[0]), **ids)
        assert "would overwrite" in str(raised.value.__cause__)
        assert not root.with_name(f"{root.name}_work").exists()


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr"])
def test_a_mask_is_never_cut_short_nor_written_over_an_unrelated_file(adapted, tmp_path, capsys, suffix):
    image = blob_case(np.random.default_rng(0), (100, 100, 100), ct=True)[0]
    command = ("segment", adapted, save_itk(tmp_path / f"a{suffix}", image, np.eye(4)), "--domain", "ct", "--out")
    with disk_with_room_for(900_000):
        assert "cannot be written" in failure(capsys, *command, tmp_path / "out")
    assert not list((tmp_path / "out").glob("a.*"))
    (tmp_path / "out/a.raw").write_text("mine")
    assert "a.raw: exists" in failure(capsys, *command, tmp_path / "out")


def test_a_command_that_dies_as_any_result_appears_can_be_repeated(heart, adapted, tmp_path, monkeypatch):
    command = ("segment", adapted, heart / "ct_train/ct_train_1003_image.nii.gz", "--out", tmp_path)
    replace = os.replace
    for name in ("dataset.json", "ct_train_1003.nii.gz", "ct_train_1003.png", "review.json", "review.csv"):

        def die_after(source, destination, name=name):
            replace(source, destination)
            if destination.name == name and ".partial-" not in str(destination):
                raise SystemExit

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", die_after)
            with pytest.raises(SystemExit):
                run(*command)
    run(*command)
    assert voxels(tmp_path / "ct_train_1003.nii.gz").any()


@pytest.mark.slow
def test_kills_at_random_moments_change_nothing(data, tmp_path):
    def command(out):
        options = ("--steps", 500, "--set", "patch=32", "checkpoint_seconds=0.2")
        return ("adapt", "--source", data[0], "--target", data[1], "--out", tmp_path / out, *options)

    def started(out):
        """After the imports, in which there is nothing to break."""
        heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
        running = process(*command(out), env=os.environ | {"PYTHONUNBUFFERED": "1"}, preexec_fn=heed_ctrl_c)
        assert running.stdout.readline().startswith("Network")
        return running, time.monotonic()

    unbroken, start = started("unbroken")
    unbroken.communicate()
    seconds, random, kills, runs = time.monotonic() - start, np.random.default_rng(0), 0, 1
    while kills < 22:
        assert runs < 15
        running, _ = started(f"run{runs}")
        time.sleep(random.uniform(0, seconds / 6))
        running.send_signal(signal.SIGINT if kills % 11 == 5 else signal.SIGKILL)
        output = running.communicate()[0]
        assert running.returncode in (0, 130, -signal.SIGINT, -signal.SIGKILL), output
        kills, runs = kills + (running.returncode != 0), runs + (running.returncode == 0)
    assert finished(*command(f"run{runs}"))[0] == 0
    for folder in tmp_path.glob("run*"):
        assert same_weights(weights(folder / "bundle"), weights(tmp_path / "unbroken/bundle"))
        metrics = (folder / "metrics.json").read_bytes().replace(f'"{folder.name} '.encode(), b'"unbroken ')
        assert metrics == (tmp_path / "unbroken/metrics.json").read_bytes()  # apart from the model's name
        assert not list(folder.rglob(".partial-*"))
