"""The CPU's errors are real ones, from asking for more than any machine has. The GPUs' are their allocators' words."""

import weakref

import numpy as np
import pytest
import torch
from helpers import blob_folder, failure, make_plan, run

import scanbridge
from scanbridge.cli.commands import COMMANDS
from scanbridge.common.errors import OutOfMemoryError, fitting_in_memory, reading
from scanbridge.inference.inferer import SlabInferer
from scanbridge.networks import build_network
from scanbridge.sharing.bundle_writer import write_bundle
from scanbridge.training.supervised import SupervisedStepTrainer
from scanbridge.transforms import LoadScand

CUDA_IS_FULL = "CUDA out of memory. Tried to allocate 2.00 GiB"


def fill_memory(*arguments):
    torch.empty(2**60, dtype=torch.uint8)


def fill_gpu(*arguments):
    raise torch.OutOfMemoryError(CUDA_IS_FULL)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return blob_folder(tmp_path_factory.mktemp("data"), cases=2)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, plan = tmp_path_factory.mktemp("model"), make_plan()
    write_bundle(folder, plan, build_network(plan, False), [])
    return folder


@pytest.mark.parametrize(
    "words",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "HIP out of memory. Tried to allocate 2.00 GiB",
        "MPS backend out of memory (MPS allocated: 8.00 GiB, other allocations: 1.00 GiB, max allowed: 9.07 GiB)",
    ],
)
def test_each_gpus_words_are_known(words):
    with pytest.raises(OutOfMemoryError, match="--device cpu"), fitting_in_memory("It"):
        raise RuntimeError(words)


def test_a_bug_is_not_taken_for_it():
    with pytest.raises(RuntimeError, match="illegal"), fitting_in_memory("It"):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


def test_a_file_that_itk_has_no_room_for_is_not_called_damaged():
    with pytest.raises(OutOfMemoryError, match=r"a\.mha: does not fit"), reading("a.mha", (RuntimeError,)):
        raise RuntimeError("ITK ERROR: Failed to allocate memory for image.")


def test_any_command_says_so(monkeypatch, capsys):
    monkeypatch.setitem(COMMANDS, "check", lambda options: np.empty(2**60, np.uint8))
    assert "does not fit in memory" in failure(capsys, "check", "scans")


@pytest.mark.parametrize("fill", [fill_memory, fill_gpu])
def test_training_asks_for_a_smaller_batch(data, tmp_path, monkeypatch, capsys, fill):
    monkeypatch.setattr(SupervisedStepTrainer, "logits", fill)
    message = failure(capsys, "train", "--source", data, "--out", tmp_path, "--steps", 1, "--set", "patch=32")
    assert "Training does not fit in" in message
    assert "smaller --set batch_size=" in message


@pytest.mark.slow
def test_and_a_smaller_batch_then_trains(data, tmp_path, monkeypatch):
    logits = SupervisedStepTrainer.logits
    monkeypatch.setattr(SupervisedStepTrainer, "logits", lambda self, x: fill_gpu() if len(x) > 2 else logits(self, x))
    with pytest.raises(OutOfMemoryError, match="batch_size"):
        scanbridge.train(data, tmp_path / "first", steps=1)
    run("train", "--source", data, "--out", tmp_path / "second", "--steps", 1, "--set", "batch_size=2")


def test_training_names_a_scan_that_is_too_large_to_prepare(data, tmp_path, monkeypatch):
    monkeypatch.setattr(LoadScand, "__call__", fill_memory)
    with pytest.raises(OutOfMemoryError, match=r"case\d\.nii\.gz: does not fit in memory.*crop"):
        scanbridge.train(data, tmp_path, steps=1)


def test_a_scan_that_fills_the_gpu_is_named_and_leaves_room_for_the_next(data, model, tmp_path, monkeypatch, capsys):
    segment, held = SlabInferer.opinions, []

    def first_is_too_large(*arguments):
        if held and held[0]() is None:
            return segment(*arguments)
        activations = torch.ones(1)
        held.append(weakref.ref(activations))
        fill_gpu()

    monkeypatch.setattr(SlabInferer, "opinions", first_is_too_large)
    message = failure(capsys, "segment", model, data / "images", "--domain", "a", "--out", tmp_path)
    assert "case0.nii.gz: does not fit in the GPU's memory" in message
    assert "1 of 2 scans failed" in message
    assert (tmp_path / "case1.nii.gz").is_file()


@pytest.mark.parametrize(("part", "method"), [(LoadScand, "__call__"), (SlabInferer, "opinions")])
def test_the_api_raises_it_as_itself(data, model, monkeypatch, part, method):
    monkeypatch.setattr(part, method, fill_memory)
    with pytest.raises(OutOfMemoryError, match="crop the scan"):
        scanbridge.load(model).segment(data / "images/case0.nii.gz", domain="a")


def test_loading_onto_a_full_gpu(model, monkeypatch):
    monkeypatch.setattr("scanbridge.networks.place", fill_gpu)
    with pytest.raises(OutOfMemoryError, match="The model does not fit in the GPU's memory"):
        scanbridge.load(model)
