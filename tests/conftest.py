import os
from pathlib import Path

import pytest
import torch
from helpers import adapt_arguments, run, translator_workflow

from retouch_mdt.vgg import VGGFeatures
from scanbridge.common.errors import UserError
from scanbridge.phantoms.heart_scans import write_heart_dataset
from scanbridge.phantoms.retina_scans import write_retina_dataset


@pytest.fixture(scope="session")
def heart(tmp_path_factory):
    """A coarse phantom in MM-WHS layout, with one usual test case a modality."""
    folder = tmp_path_factory.mktemp("heart")
    return write_heart_dataset(folder, subjects=(1001, 1002, 1003, 1004, 1005, 1007), coarseness=2.5)


@pytest.fixture(scope="session")
def adapted(heart, tmp_path_factory):
    """A finished MR to CT run, trained just enough to predict all four structures."""
    out = tmp_path_factory.mktemp("adapted") / "run"
    run(*adapt_arguments(heart, out, "train.steps=300", "adapt.steps=60"))
    return out


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SCANBRIDGE_DATA"):
        pytest.skip("set SCANBRIDGE_DATA to test on real scans")
    return Path(os.environ["SCANBRIDGE_DATA"])


@pytest.fixture(scope="session")
def retina(tmp_path_factory):
    """The retina phantom in RETOUCH layout: five small volumes a vendor."""
    return write_retina_dataset(tmp_path_factory.mktemp("retina"), cases=5, coarseness=2)


@pytest.fixture(scope="session")
def vgg_file(tmp_path_factory):
    """A narrow VGG-16 with random weights, for tests of wiring that need neither the hub nor the time."""
    torch.manual_seed(0)
    weights, width = {}, 3
    for index in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28):
        weights[f"features.{index}.weight"] = torch.nn.init.kaiming_normal_(torch.empty(8, width, 3, 3))
        weights[f"features.{index}.bias"], width = torch.zeros(8), 8
    path = tmp_path_factory.mktemp("vgg") / "narrow.pt"
    torch.save(weights, path)
    return path


@pytest.fixture(scope="session")
def vgg():
    """The pretrained VGG-16, which is downloaded once."""
    try:
        return VGGFeatures()
    except UserError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def translator(retina, vgg_file, tmp_path_factory):
    """A bundle that translates between all three vendors, briefly trained."""
    root = tmp_path_factory.mktemp("translator") / "bundle"
    translator_workflow(retina, vgg_file, root, steps=60).run()
    return root
