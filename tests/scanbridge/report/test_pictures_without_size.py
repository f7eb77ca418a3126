"""From training to the review list, a picture has pixels."""

import csv
import json
import re

import numpy as np
from helpers import TINY, read, run
from PIL import Image

import scanbridge
from scanbridge.data.mask_folder import read_review


def picture_folder(folder, seed):
    """Bright squares. Every third picture has none."""
    random = np.random.default_rng(seed)
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for number in range(6):
        label = np.zeros((40, 40), np.uint8)
        label[10 : 20 + number, 12:28] = number % 3 > 0
        Image.fromarray(150 * label + random.integers(60, size=(40, 40), dtype=np.uint8)).save(
            folder / f"images/p{number}.png"
        )
        Image.fromarray(label).save(folder / f"labels/p{number}.png")
    (folder / "dataset.json").write_text(json.dumps({"labels": {"1": "lesion"}}))
    return folder


def test_a_run_on_pictures_gives_areas_and_no_physical_unit(tmp_path, capsys):
    source, target, out = picture_folder(tmp_path / "a", 0), picture_folder(tmp_path / "b", 1), tmp_path / "run"
    run("adapt", "--source", source, "--target", target, "--out", out, "--steps", 12, *TINY)
    masks = out / "masks/target-1"
    files = [out / "report.html", out / "metrics.json", masks / "review.json", masks / "review.csv"]
    for text in [capsys.readouterr().out, *(file.read_text(encoding="utf-8") for file in files)]:
        assert not re.findall(r"(?:\b|_)(?:mm|ml|RAS)\b", re.sub(r'"data:[^"]*"', "", text))

    area = np.count_nonzero(Image.open(masks / "p1.png"))
    with (masks / "review.csv").open() as stream:
        assert {row["case"]: int(row["lesion (pixels)"]) for row in csv.DictReader(stream)}["p1"] == area
    assert f">{area} pixels<" in files[0].read_text(encoding="utf-8")
    result = scanbridge.load(out).segment(target / "images/p1.png", domain="b")
    assert (result.areas, result.volumes) == ({"lesion": area}, {"lesion": None})

    scores = read(files[1])["domains"]["b"]
    before, after = (scores[model]["summary"]["as_segmented"]["mean"] for model in ("before", "after"))
    holding = {row["case"] for row in scores["after"]["cases"]} - {"p0", "p3"}
    assert before["cases"] == after["cases"] == len(holding)


def test_an_earlier_list_of_pictures_opens_without_millilitres(tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "p.png")
    row = {"case": "p", "domain": "a", "confidence": 0.5, "unfamiliar": False, "ml": {"lesion": None}}
    (tmp_path / "review.json").write_text(json.dumps({"format_version": 2, "cases": [row]}))
    (upgraded,) = read_review(tmp_path)
    assert (upgraded["pixels"], "ml" in upgraded) == ({"lesion": None}, False)
