import re
from collections import Counter

import pytest
from helpers import TINY, blob_folder, read, run

from scanbridge.common.files import write_csv
from scanbridge.common.wording import plain, times
from scanbridge.runs import training
from scanbridge.transforms.save import SaveMaskd

VERDICT = {
    "result": "doubtful",
    "estimated_dice": 63.2,
    "range": [51, 74],
    "cases": 7,
    "labelled_cases": 0,
    "summary": "Some masks need checking.",
    "advice": ["Correct <case1>."],
}


def pictured(page):
    return re.findall(r"<h4>(case\d)<span>", page.partition("Cases to review")[0])


def adapt(folder, labelled):
    source, target = blob_folder(folder / "a", names=["x", "y"]), blob_folder(folder / "b", 7, names=["x", "y"], seed=1)
    target = target if labelled else target / "images"
    options = ("--steps", 20, *TINY)
    run("adapt", "--source", source, "--target", f"b={target}", "--out", folder / "run", *options)
    return (folder / "run/report.html").read_text(encoding="utf-8"), read(folder / "run/metrics.json")["domains"]["b"]


@pytest.mark.parametrize("labelled", [False, True])
def test_the_worst_cases_come_first_and_no_scan_is_segmented_twice(tmp_path, monkeypatch, labelled):
    segmented, save = Counter(), SaveMaskd.__call__
    confidence = {f"case{number}": value for number, value in enumerate([0.9, 0.8, 0.3, 0.7, 0.4, 0.1, 0.2])}

    def counted(self, data):
        segmented[str(self.bundle_root), data["image"].meta["filename_or_obj"]] += 1
        return save(self, data | {"confidence": confidence[data["case"]]})

    monkeypatch.setattr(SaveMaskd, "__call__", counted)
    page, metrics = adapt(tmp_path, labelled)
    assert set(segmented.values()) == {1}
    assert len(list((tmp_path / "run/masks/target-1/previews").glob("*.png"))) == 7
    rows = metrics["after"]["cases"] if labelled else []
    rows = [row for row in rows if row["components"] == "largest"]
    dice = {row["case"]: sum(each["dice"] for each in rows if each["case"] == row["case"]) for row in rows}
    assert bool(dice) == labelled
    unscored = [case for case in ("case5", "case6", "case2", "case4", "case3", "case1") if case not in dice]
    assert pictured(page) == (sorted(dice, key=dice.get) + unscored)[:4]
    assert page.count("<figcaption>Before adaptation, coronal") == 4


def test_the_verdict_flags_and_scores_are_shown(tmp_path, monkeypatch):
    score_run = training.score_run

    def with_findings(*arguments):
        metrics = score_run(*arguments)
        first, second, *_ = metrics["domains"]["b"]["review"]
        first |= {"flags": ["may be <mirrored>"], "scores": {"x": 0.123}, "ml": {"x": 16543.0, "y": 1}}
        second |= {"scores": {"x": None}, "coverage": {"x": "outside"}, "ml": {"x": 0.00002, "y": 1}}
        return metrics | {"verdicts": {"b": VERDICT}}

    monkeypatch.setattr(training, "score_run", with_findings)
    page, _ = adapt(tmp_path, labelled=False)
    expected = ["b: the result is doubtful", VERDICT["summary"], "Correct &lt;case1&gt;."]
    expected += [
        "Check: may be &lt;mirrored&gt;",
        "<img",
        "<table",
        ">12<br>",
        "16500 ml",
        "outside the scan<",
        "0.00002 ml",
    ]
    assert sorted(expected, key=page.index) == expected


def test_no_number_has_an_exponent(tmp_path):
    assert [plain(16543.0, 4), plain(5e-05), plain(0.5), plain(1e16)] == ["16540", "0.00005", "0.5", "1" + "0" * 16]
    assert times([12000, 1.23456]) == "12000 × 1.235"
    write_csv(tmp_path / "table.csv", [{"small": 1.5e-07, "negative": -2.5, "none": None}])
    assert (tmp_path / "table.csv").read_text().splitlines()[1] == "0.00000015,-2.5,"
