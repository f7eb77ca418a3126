import json

import numpy as np
import pytest
import torch
from helpers import TINY, blob_folder, failure, read, run, save, voxels

from scanbridge.training.losses import DiceWeightedCELoss, as_labelled


def relabel(folder, values, names=None):
    """`values` are what 0, 1 and 2 become."""
    for label in (folder / "labels").iterdir():
        save(label, np.array(values, np.uint8)[voxels(label)])
    if names:
        (folder / "dataset.json").write_text(json.dumps({"labels": names}))
    return folder


@pytest.mark.parametrize("values", [(0, 1, 6), (0, 1, 0)])
def test_sources_without_names_must_have_the_same_values(tmp_path, capsys, values):
    sources = blob_folder(tmp_path / "a"), relabel(blob_folder(tmp_path / "b", seed=1), values)
    for command in (("check", *sources), ("train", "--source", *sources, "--out", tmp_path / "run")):
        message = failure(capsys, *command)
        assert f"b: its labels hold the values {sorted({*values} - {0})}" in message
        assert "dataset.json" in message


def test_a_structure_that_may_go_by_another_name_is_refused(tmp_path, capsys):
    sources = blob_folder(tmp_path / "a", names=["x", "y"]), blob_folder(tmp_path / "b", seed=1, names=["x", "why"])
    message = failure(capsys, "train", "--source", *sources, "--out", tmp_path / "run")
    assert "no structure called 'y', but has 'why'" in message


def test_an_unlabelled_structure_counts_as_background_and_is_not_taught_as_it():
    probabilities = torch.tensor([[0.2, 0.3, 0.5], [0.2, 0.3, 0.5]])[..., None, None]
    logits = probabilities.log().requires_grad_()
    merged = as_labelled(logits, {"unlabelled": torch.tensor([[False, False, True], [False] * 3])})
    torch.testing.assert_close(merged.softmax(1).flatten(1), torch.tensor([[0.7, 0.3, 0], [0.2, 0.3, 0.5]]))
    DiceWeightedCELoss(balanced=False)(merged, torch.zeros(2, 1, 1, 1)).backward()
    assert logits.grad[0, 2] < 0 < logits.grad[1, 2]


@pytest.fixture(scope="module")
def combined(tmp_path_factory):
    """A model from one source that draws only `x`, and one that draws only `y`."""
    folder = tmp_path_factory.mktemp("partial")
    first = relabel(blob_folder(folder / "a", cases=5), (0, 1, 0), {"1": "x", "2": "y"})
    second = relabel(blob_folder(folder / "b", seed=1), (0, 0, 9), {"9": "y"})
    run("train", "--source", first, second, "--out", folder / "run", "--steps", 120, *TINY)
    return folder / "run"


def dice(scores):
    (summary,) = read(scores / "metrics.json")["summary"].values()
    return {name: figures["dice"]["mean"] for name, figures in summary["as_segmented"]["structures"].items()}


def test_partly_labelled_sources_teach_all_their_structures(combined, tmp_path):
    run("evaluate", combined, blob_folder(tmp_path / "c", seed=2, names=["x", "y"]), "--out", tmp_path / "scores")
    assert min(dice(tmp_path / "scores").values()) > 70
    assert all(label["anatomy"]["always_present"] for label in read(combined / "bundle/plan.json")["labels"])
    assert list(read(combined / "metrics.json")["domains"]["a"]["after"]["summary"]["all"]["structures"]) == ["x"]


@pytest.mark.parametrize("names", [{"4": "y"}, {"1": "x", "4": "y"}, {"4": "y", "5": "z"}])
def test_a_folder_is_scored_whole_and_on_the_structures_that_it_labels(combined, tmp_path, capsys, names):
    data = relabel(blob_folder(tmp_path / "c", cases=6, seed=2), (0, 0, 4), names)
    run("segment", combined, data, "--out", tmp_path / "masks")
    run("export", combined, "--out", tmp_path / "shared")
    for out, scored in (("model", [tmp_path / "shared"]), ("saved", ["--predictions", tmp_path / "masks"])):
        run("evaluate", *scored, data, "--out", tmp_path / out)
        # Only a model's plan says that every scan has an x. Without one, a declared x may be a lesion that none has.
        is_scored = out == "saved" and "x" in names.values()
        assert ("no label holds x, so that is not scored" in capsys.readouterr().err) != is_scored
        assert dice(tmp_path / out) == {"y": pytest.approx(85, abs=15)} | ({"x": None} if is_scored else {})
        rows = read(tmp_path / out / "metrics.json")["cases"]
        assert len({row["case"] for row in rows}) == 6
        assert {row["status"] for row in rows if row["structure"] == "x"} == ({"spurious"} if is_scored else set())


def test_masks_without_names_are_not_scored_against_other_numbers(tmp_path, capsys):
    data = relabel(blob_folder(tmp_path / "c"), (0, 1, 6))
    masks = relabel(blob_folder(tmp_path / "d"), (0, 1, 2)) / "labels"
    (masks / "dataset.json").write_text(json.dumps({"labels": {"1": "label 1", "2": "label 2"}}))
    message = failure(capsys, "evaluate", "--predictions", masks, data, "--out", tmp_path / "scores")
    assert "hold the values [1, 6], the model's are [1, 2]" in message
