"""The weights' licence and scores stay with the weights."""

import json
import shutil

import pytest
from helpers import read, run
from monai.bundle import ConfigParser

from scanbridge.installed import pretrained_bundles
from scanbridge.sharing.terms import licences_in

HEART = pretrained_bundles()["heart"]
SCORES = {"Dice on cine": 88.2, "Dice on lge": 84.3}


def text(path):
    return path.read_text(encoding="utf-8")


def assert_non_commercial(bundle):
    assert read(bundle / "configs/metadata.json")["weights_licence"] == "CC BY-NC-SA 4.0"
    assert text(bundle / "LICENSE").count("for non-commercial use only") == 1
    assert text(bundle / "LICENSE").count("Version 2.0, January 2004") == 1
    assert "for non-commercial use only" in text(bundle / "docs/README.md")


@pytest.mark.parametrize("name", pretrained_bundles())
def test_an_export_of_a_pretrained_model_has_its_texts_unchanged(name, tmp_path):
    run("export", name, "--out", tmp_path)
    bundle = pretrained_bundles()[name]
    assert text(tmp_path / "LICENSE") == text(bundle / "LICENSE")
    own, exported = (read(folder / "configs/metadata.json") for folder in (bundle, tmp_path))
    assert exported["weights_licence"] in text(tmp_path / "LICENSE")
    assert all(exported[key] == own[key] for key in ("weights_licence", "eval_metrics", "description"))


def test_they_survive_a_zip(tmp_path):
    run("export", "heart", "--out", tmp_path / "heart.zip")
    run("export", tmp_path / "heart.zip", "--out", tmp_path / "again")
    assert_non_commercial(tmp_path / "again")
    assert read(tmp_path / "again/configs/metadata.json")["eval_metrics"] == SCORES


def test_an_earlier_export_that_has_the_licence_on_its_card_alone_regains_it(tmp_path):
    old = shutil.copytree(HEART, tmp_path / "old")
    shutil.copytree(HEART.parents[1] / "scanbridge_segmenter/configs", old / "configs", dirs_exist_ok=True)
    (old / "LICENSE").write_text(text(HEART.parents[1] / "scanbridge_segmenter/LICENSE") + "Ask Dr Lee first.\n")
    run("export", old, "--out", tmp_path / "new")
    assert_non_commercial(tmp_path / "new")
    assert text(tmp_path / "new/LICENSE").endswith("Ask Dr Lee first.\n")


@pytest.mark.slow
def test_a_model_that_goes_on_keeps_the_licence_and_not_the_scores(heart, tmp_path):
    (tmp_path / "mine").mkdir()
    shutil.copy(heart / "mr_train/mr_train_1001_image.nii.gz", tmp_path / "mine")
    run("adapt", "--from", "heart", "--target", tmp_path / "mine", "--steps", 1, "--out", tmp_path / "run")
    run("export", tmp_path / "run", "--out", tmp_path / "exported")
    for bundle in (tmp_path / "run/bundle", tmp_path / "exported"):
        assert_non_commercial(bundle)
        assert "eval_metrics" not in read(bundle / "configs/metadata.json")
        assert "88.2" not in text(bundle / "docs/README.md")


def test_a_strangers_description_scores_and_licence_stay_text(tmp_path):
    stranger, marker = shutil.copytree(HEART, tmp_path / "stranger"), tmp_path / "marker"
    code = f"$open({str(marker)!r}, 'w').close()"
    scores = {"a": code, "b": [code], "c": {"_target_": "builtins.open", "file": str(marker), "mode": "w"}}
    metadata = read(HEART / "configs/metadata.json") | {"description": code, "eval_metrics": scores}
    (stranger / "configs/metadata.json").write_text(json.dumps(metadata))
    (stranger / "docs/README.md").write_text(f"## Data and licence\n\nThe weights are under [{code}](x).")
    run("export", stranger, "--out", tmp_path / "out")
    ConfigParser({"meta": read(tmp_path / "out/configs/metadata.json")}).get_parsed_content("meta")
    assert not marker.exists()
    ConfigParser({"meta": metadata}).get_parsed_content("meta#description")
    assert marker.exists()  # so it would have


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("The weights are under CC BY 4.0. Cite us.", ["CC BY 4.0"]),
        ("The weights are under MIT", ["MIT"]),
        ("The weights are under [CC0 1.0](x), at last.\n\nThe weights\nare under MIT, too.", ["CC0 1.0", "MIT"]),
        ("The scans are under CC BY 4.0.", []),
    ],
)
def test_a_sentence_declares_a_licence(terms, names):
    assert licences_in(terms) == names
