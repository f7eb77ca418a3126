import csv
import hashlib
import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import read, run, save, voxels

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Structure
from scanbridge.data.mask_folder import MaskFolder, read_review
from scanbridge.io.scan import Scan

LIVER, SPLEEN = [Structure("liver", (1,))], [Structure("spleen", (1,))]


def add(folder, case, structures=LIVER, model=1):
    """The mask has as many voxels as its model's number."""
    image = save(folder.parent / f"{case}.nii", np.ones((4, 4, 4), np.float32))
    mask = (np.arange(64) < model).astype(np.uint8).reshape(4, 4, 4)
    row = {"case": case, "domain": "ct", "confidence": 0.5, "unfamiliar": False, "ml": {}, "model": model}
    return MaskFolder(folder, structures).add(row, Scan.of_volume(mask, np.eye(4)), image)


def listed(folder):
    return sorted(row["case"] for row in csv.DictReader((folder / "review.csv").read_text().splitlines()))


@pytest.mark.parametrize("case", ["a", "b"])
def test_a_model_with_other_values_changes_nothing(tmp_path, case):
    mask = add(tmp_path / "out", "a")
    with pytest.raises(UserError, match="another model's masks"):
        add(tmp_path / "out", case, SPLEEN)
    assert read(tmp_path / "out/dataset.json")["labels"]["1"] == "liver"
    mask.unlink()  # the remedy
    add(tmp_path / "out", case, SPLEEN)
    assert read(tmp_path / "out/dataset.json")["labels"]["1"] == "spleen"


def test_commands_at_once_lose_no_row(tmp_path):
    cases = sorted(f"c{number}" for number in range(16))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda case: add(tmp_path / "out", case), cases))
    assert listed(tmp_path / "out") == cases


def test_a_deleted_mask_loses_its_row(tmp_path):
    add(tmp_path / "out", "a").unlink()
    add(tmp_path / "out", "b").unlink()
    assert listed(tmp_path / "out") == ["b"]
    MaskFolder(tmp_path / "out", LIVER).prepare({})
    assert listed(tmp_path / "out") == []


def test_every_mask_has_its_own_models_row_wherever_a_command_is_stopped(tmp_path, monkeypatch):
    out, replace = tmp_path / "out", Path.replace
    for stop in itertools.count():
        shutil.rmtree(out, ignore_errors=True)
        add(out, "a", model=1)
        calls = itertools.count()

        def interrupted(path, target, stop=stop, calls=calls):
            if next(calls) == stop:
                raise KeyboardInterrupt
            return replace(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", interrupted)
            try:
                add(out, "a", model=2)
                break
            except KeyboardInterrupt:
                pass
        assert [row["model"] for row in read_review(out)] == [voxels(mask).sum() for mask in out.glob("*.nii")]
        assert voxels(add(out, "a", model=3)).sum() == 3
    assert stop > 3


def test_each_row_names_its_model(heart, adapted, tmp_path):
    expected = {}
    for number, model in ((1001, adapted / "bundle"), (1002, adapted / "stages/train/bundle")):
        run("segment", model, heart / f"mr_train/mr_train_{number}_image.nii.gz", "--out", tmp_path)
        weights = hashlib.sha256((model / "models/model.pt").read_bytes()).hexdigest()
        expected[f"mr_train_{number}"] = f"{model.parent.name} {weights[:12]}"
    rows = csv.DictReader((tmp_path / "review.csv").read_text().splitlines())
    assert {row["case"]: row["model"] for row in rows} == expected
