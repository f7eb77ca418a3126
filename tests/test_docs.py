"""The manual's commands and examples, on the heart phantom and with tiny budgets."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, blob_folder, read, run_script, voxels
from monai.bundle import ConfigParser

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICK = "--steps 60 --set patch=32 batch_size=4"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.S)


@pytest.fixture
def folders(heart, tmp_path):
    """The tutorial's `mr` and `ct`, and a corrected case."""
    for folder in ("mr/images", "mr/labels", "ct", "corrected/images", "corrected/labels"):
        (tmp_path / folder).mkdir(parents=True)
    for number in range(1, 6):
        shutil.copy(heart / f"ct_train/ct_train_100{number}_image.nii.gz", tmp_path / f"ct/scan{number}.nii.gz")
    for kind in ("image", "label"):
        shutil.copy(heart / f"ct_train/ct_train_1001_{kind}.nii.gz", tmp_path / f"corrected/{kind}s/scan1.nii.gz")
        for number in range(1, 6):
            shutil.copy(
                heart / f"mr_train/mr_train_100{number}_{kind}.nii.gz", tmp_path / f"mr/{kind}s/{number}.nii.gz"
            )
    table = {str(value): f"part {value}" for value in (205, 420, 500, 550, 600, 820, 850)}
    for folder in ("mr", "corrected"):
        (tmp_path / folder / "dataset.json").write_text(json.dumps({"labels": table}))
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.slow
def test_the_tutorial(folders):
    script = "".join(blocks("tutorial.md", "sh")).replace("--minutes 15", QUICK.replace("60", "400"))
    run_script(script.replace("--out run2", "--out run2 --steps 20"), folders)
    assert (folders / "sheet.png").is_file()
    assert len(read(folders / "masks3/review.json")["cases"]) == 5
    assert (voxels(folders / "masks3/scan2.nii.gz") == voxels(folders / "masks2/scan2.nii.gz")).all()
    assert (voxels(folders / "masks/scan2.nii.gz") != voxels(folders / "masks2/scan2.nii.gz")).any()


@pytest.mark.slow
def test_the_python_page(folders):
    code = "".join(blocks("python.md", "python")).replace("minutes=30", "steps=60, overrides={'patch': 32}")
    code = code.replace('start="run"', 'start="run", steps=4')
    shutil.copytree(folders / "ct", folders / "my_ct")
    subprocess.run([sys.executable, "-c", code], cwd=folders, check=True)
    assert (voxels(folders / "mask.nii.gz") == voxels(folders / "run/masks/target-1/scan1.nii.gz")).all()
    assert (folders / "model.zip").is_file()


@pytest.mark.slow
def test_pnp_adapts_the_first_stages_of_ones_own_network(folders):
    (folders / "my_network.py").write_text(*blocks("own-network.md", "python"))
    run_script("".join(blocks("own-network.md", "sh")).replace("--minutes 30", QUICK), folders)
    before, after = (
        torch.load(folders / f"run/{stage}/models/model.pt") for stage in ("stages/train/bundle", "bundle")
    )
    assert all(torch.equal(value, after[name]) for name, value in before.items())
    assert {name.split(".")[2] for name in after.keys() - before.keys()} == {"conv_0", "down_1", "down_2", "down_3"}
    assert not torch.equal(after["dams.0.conv_0.conv_0.conv.weight"], after["source.conv_0.conv_0.conv.weight"])
    assert len(read(folders / "masks/review.json")["cases"]) == 5


def test_the_parts_work_alone_in_a_config():
    parser = ConfigParser(json.loads(*blocks("python.md", "json")))
    network, critic, translator, loss, appearance = map(parser.get_parsed_content, list(parser.get()))
    batch = appearance({"image": torch.rand(2, 3, 32, 32), "label": torch.randint(5, (2, 3, 32, 32))})
    features = network.features(batch["image"])
    (loss(features["logits"], batch["label"][:, 1:2]) + critic(critic.view(features)).mean()).backward()
    assert all(parameter.grad.any() for parameter in network.parameters())
    assert translator(batch["image"][:, :1], 2).shape == (2, 1, 32, 32)


def test_the_toy_predictor_is_segmented_assessed_and_scored(tmp_path, monkeypatch):
    (code,) = blocks("development.md", "python")
    assert len(code.splitlines()) < 30
    blob_folder(tmp_path / "scans", names=["dim", "bright"])
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    np.testing.assert_array_equal(
        voxels(tmp_path / "masks/case0.nii.gz"), voxels(tmp_path / "scans/labels/case0.nii.gz")
    )
    assert (tmp_path / "masks/previews/case0.png").is_file()
    assert names["scores"]["summary"]["scans"]["as_segmented"]["mean"]["dice"]["mean"] == 100
    # The second opinion loses the darkest third of the dim box, which leaves a Dice of 0.8.
    assert names["result"].scores == {"dim": pytest.approx(0.97 * 0.8, abs=0.04), "bright": 0.97}
