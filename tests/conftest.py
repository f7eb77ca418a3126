import os
from pathlib import Path

import pytest
from helpers import adapt_arguments, run

from scanbridge.phantoms.heart_scans import write_heart_dataset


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
