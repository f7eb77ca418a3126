"""The label alone decides which cases a mean covers."""

import csv
import json
import re

import numpy as np
import pytest
from helpers import read, run, save
from PIL import Image

from scanbridge.metrics.verdict import verdict_of

EMPTY = np.zeros((16, 16), np.uint8)
LESION, HALF = EMPTY.copy(), EMPTY.copy()
LESION[4:12, 4:12] = HALF[4:12, 4:8] = 1
LABELS = {"a": LESION, "b": LESION, "c": EMPTY, "d": EMPTY}


def evaluated(folder, masks, suffix="png"):
    def write(kind, arrays, suffix):
        (folder / kind).mkdir(parents=True)
        for case, array in arrays.items():
            if suffix == "png":
                Image.fromarray(array).save(folder / kind / f"{case}.png")
            else:
                save(folder / kind / f"{case}.{suffix}", np.dstack([array] * 3), (2, 2, 2))

    write(
        "data/images",
        {case: 100 * label + np.eye(16, k=index, dtype=np.uint8) for index, (case, label) in enumerate(LABELS.items())},
        suffix,
    )
    write("data/labels", LABELS, suffix)
    write("masks", masks, suffix)
    (folder / "data/dataset.json").write_text(json.dumps({"labels": {"1": "lesion"}}))
    run("evaluate", "--predictions", folder / "masks", folder / "data", "--split", "all", "--out", folder / "out")
    (tables,) = read(folder / "out/metrics.json")["summary"].values()
    return tables["as_segmented"]["mean"]


def counts(figures):
    return [figures[key] for key in ("cases", "found", "missed", "spurious", "absent")]


def test_a_false_find_is_counted_and_changes_no_mean(tmp_path, capsys):
    careful = evaluated(tmp_path / "careful", LABELS | {"b": HALF})
    eager = evaluated(tmp_path / "eager", LABELS | {"b": HALF, "c": HALF})
    assert (counts(careful), counts(eager)) == ([2, 2, 0, 0, 2], [2, 2, 0, 1, 1])
    assert careful["dice"]["mean"] == eager["dice"]["mean"] == pytest.approx((100 + 200 / 3) / 2)
    assert careful["asd_pixels"] == eager["asd_pixels"] != {"mean": None, "sd": None}
    assert re.search(r"Found +Missed +Falsely found\n.* 2 +0 +1\n", capsys.readouterr().out)


def test_pictures_have_no_millimetres(tmp_path, capsys):
    evaluated(tmp_path, LABELS)
    texts = [capsys.readouterr().out, *(file.read_text() for file in (tmp_path / "out").glob("[!.]*"))]
    assert len(texts) == 4
    assert all("pixels" in text and not re.search(r"[_(]mm|voxels", text) for text in texts)


@pytest.mark.parametrize("suffix", ["png", "nii.gz"])
def test_missing_masks_are_named_and_count_as_missed(tmp_path, capsys, suffix):
    figures = evaluated(tmp_path, {"b": LESION, "d": EMPTY}, suffix)
    assert (figures["dice"]["mean"], counts(figures)) == (50, [2, 1, 1, 0, 2])
    assert re.search("have no mask.*: a, c\n", capsys.readouterr().out)
    with (tmp_path / "out/cases.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert {row["case"] for row in rows if row["mask_missing"] == "True"} == {"a", "c"}
    assert ("asd_mm" in rows[0], "asd_pixels" in rows[0]) == (suffix != "png", suffix == "png")


@pytest.mark.parametrize(("false", "result"), [((), "worked"), (("c", "d"), "doubtful")])
def test_the_verdict_has_the_tables_mean_and_minds_false_finds(false, result):
    rows = [{"case": case, "confidence": 0.97, "flags": [], "scores": {}, "pixels": {"x": 1}} for case in LABELS]
    verdict = verdict_of(rows, {"a": 70.0, "b": 80.0, "c": None, "d": None}, False, false)
    assert (verdict["estimated_dice"], verdict["range"], verdict["result"]) == (75, [75, 75], result)
    assert f"falsely found in {len(false)} of the 2" in verdict["summary"]


def test_the_mask_of_a_scan_without_a_size_has_pixels_whatever_its_own_header_says(tmp_path):
    stack = np.stack([LESION, HALF, LESION])
    for kind, array in (("data/images", 100 * stack), ("data/labels", stack), ("masks", stack)):
        (tmp_path / kind).mkdir(parents=True)
        spacing = "" if kind == "data/images" else "spacings: 1 1 1\n"
        header = f"NRRD0004\ntype: uint8\ndimension: 3\nsizes: 16 16 3\n{spacing}encoding: raw\n\n"
        (tmp_path / kind / "a.nrrd").write_bytes(header.encode() + array.tobytes())
    run("evaluate", "--predictions", tmp_path / "masks", tmp_path / "data", "--out", tmp_path / "out")
    row = read(tmp_path / "out/metrics.json")["cases"][0]
    assert (row["asd_pixels"], "asd_mm" in row) == (0, False)
