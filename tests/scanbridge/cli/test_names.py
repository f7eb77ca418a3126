"""Names that MONAI, a browser or a spreadsheet would take for code."""

import csv
import json

import numpy as np
from helpers import blob_folder, read, run, save, voxels
from monai.bundle import ConfigParser
from monai.bundle import run as bundle_run

NAMES = ["$6*7", "@x", "%y", "a#b", "<b>x</b>", "=1+1"]
FILES = [name.replace("/", "") for name in NAMES]


def test_they_stay_text_during_a_run_and_from_its_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(FILES):
        folder = blob_folder(tmp_path / name, cases=1, seed=number, ct=number > 2)
        for file in list(folder.glob("*/case0.nii.gz")):
            file.rename(file.with_name(f"{name}.nii.gz"))
        label = np.arange(20 * 20 * 12, dtype=np.uint8).reshape(20, 20, 12) // 40
        save(folder / f"labels/{name}.nii.gz", label)
        (folder / "dataset.json").write_text(json.dumps({"labels": dict(enumerate(["background", *NAMES]))}))
    data = [*FILES[:4], f"{NAMES[4]}={FILES[4]}", FILES[5]]
    options = ("--steps", 8, "--set", "patch=32", "rounds=1")
    run("adapt", "--source", *data[:3], "--target", *data[3:], "--out", "$run", *options)

    plan = read(tmp_path / "$run/bundle/plan.json")
    assert [each["name"] for each in plan["domains"] + plan["labels"]] == NAMES * 2
    report = (tmp_path / "$run/report.html").read_text(encoding="utf-8")
    assert "<b>x" not in report
    assert all(name.replace("<", "&lt;").replace(">", "&gt;") in report for name in NAMES)
    tables = list((tmp_path / "$run").rglob("*.csv"))
    cells = [cell for table in tables for row in csv.reader(table.read_text("utf-8").splitlines()) for cell in row]
    assert {"'=1+1", "'=1+1 (ml)", "'@x", "$6*7"} < set(cells)
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]

    run("export", "$run", "--out", "@model")
    assert "<b>" not in (tmp_path / "@model/docs/README.md").read_text(encoding="utf-8")
    parser = ConfigParser({"meta": read(tmp_path / "@model/configs/metadata.json")})
    channels = parser.get_parsed_content("meta#network_data_format#outputs#pred#channel_def")
    assert list(channels.values())[1:4] == ["＄6*7", "＠x", "％y"]
    run("segment", "@model", "$6*7", "--domain", "$6*7", "--out", "%out")
    bundle_run(config_file="@model/configs/inference.json", dataset_dir="./$6*7", output_dir="theirs")
    assert read(tmp_path / "theirs/dataset.json")["labels"] == {"0": "background"} | dict(
        zip("123456", NAMES, strict=True)
    )
    np.testing.assert_array_equal(voxels("theirs/$6*7.nii.gz"), voxels("%out/$6*7.nii.gz"))
