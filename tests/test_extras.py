"""A plain install, which is simulated by hiding the extras' modules."""

import configparser
import os
import sys

import pytest
from helpers import ROOT, blob_folder, failure, read, run, run_script, vendor
from packaging.requirements import Requirement

from scanbridge.common.extras import EXTRAS

MODULES = sorted({module for modules in EXTRAS.values() for module in modules})


@pytest.fixture
def plain_install(monkeypatch):
    for module in MODULES:
        monkeypatch.setitem(sys.modules, module, None)


def test_each_extra_installs_the_modules_that_are_looked_for():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")

    def modules(lines):
        return {Requirement(line).name.replace("-", "_") for line in lines.splitlines() if line}

    listed = {name: modules(lines) for name, lines in setup["options.extras_require"].items()}
    assert listed.pop("dev") > listed.pop("all") == set(MODULES)
    assert listed == {name: set(names) for name, names in EXTRAS.items()}
    assert not modules(setup["options"]["install_requires"]) & set(MODULES)


def test_onnx_names_its_extra_and_writes_nothing(plain_install, tmp_path, capsys):
    message = failure(capsys, "export", "abdomen_mr_to_ct", "--format", "onnx", "--out", tmp_path / "out")
    assert 'pip install ".[onnx]"' in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("network", ["deeplabv3plus", "hrnet"])
def test_a_network_names_its_extra(plain_install, tmp_path, capsys, network):
    options = ["--source", blob_folder(tmp_path / "scans"), "--out", tmp_path / "run", "--steps", 2]
    assert 'pip install ".[networks]"' in failure(capsys, "train", *options, "--network", network)


@pytest.mark.slow
def test_the_papers_optimiser_names_its_extra_before_the_first_stage_trains(plain_install, heart, tmp_path, capsys):
    options = ["--source", heart / "mr_train", "--target", heart / "ct_train", "--out", tmp_path, "--steps", 4]
    small = ["--set", "patch=32", "batch_size=2"]
    message = failure(capsys, "adapt", *options, "--method", "pnp", "--preset", "paper", *small)
    assert 'pip install ".[networks]"' in message
    assert not list(tmp_path.rglob("*.pt"))


def test_a_translators_scores_name_their_extra_before_training(plain_install, retina, tmp_path, capsys):
    data = [vendor(retina, "Cirrus"), vendor(retina, "Topcon")]
    message = failure(capsys, "train-translator", "--source", *data, "--out", tmp_path / "run", "--steps", 2)
    assert 'pip install ".[perceptual]"' in message
    assert not list(tmp_path.rglob("*.pt"))
    message = failure(capsys, "evaluate", "oct_cirrus_spectralis", *data, "--out", tmp_path / "scores")
    assert 'pip install ".[perceptual]"' in message


def test_curves_are_kept_without_tensorboard(plain_install, tmp_path):
    small = ["--steps", 2, "--set", "patch=32", "batch_size=2"]
    run("train", "--source", blob_folder(tmp_path / "scans"), "--out", tmp_path / "run", *small)
    assert read(tmp_path / "run/stages/train/history.json")["curves"]
    assert not list(tmp_path.rglob("events.*"))


@pytest.mark.slow
def test_the_commands_of_the_readme_and_the_tutorial_need_no_extra(tmp_path, monkeypatch):
    hidden = [*MODULES, "attr", "google.protobuf", "jsonschema", "torchvision"]  # the last four come only with extras
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({hidden}))\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    script = """
        python -c "import sys; assert sys.modules['timm'] is None"
        scanbridge demo heart --out heart --steps 4
        scanbridge demo oct --out oct --steps 4
        python -m monai.bundle run --config_file heart/run/bundle/configs/inference.json \
            --dataset_dir heart/data/ct_train/ct_train_1001_image.nii.gz --output_dir masks
        python - <<END
from scanbridge.cli.main import main
mr, ct = "heart/data/mr_train", "heart/data/ct_train"
for command in (
    f"check {mr} {ct} --sheet sheet.png",
    f"adapt --source {mr} --target {ct} --out run --steps 4 --set patch=32",
    "export run --out model.zip",
    f"segment model.zip {ct}/ct_train_1001_image.nii.gz --out more_masks",
):
    assert main(command.split()) == 0
END
    """
    run_script(script, tmp_path)
    assert (tmp_path / "oct/run/report.html").is_file()
    assert list((tmp_path / "masks").glob("*.nii.gz"))
