"""The oldest releases that setup.cfg allows must be able to do the work."""

import configparser

import pytest
from helpers import ROOT
from packaging.requirements import Requirement


@pytest.mark.parametrize(
    ("package", "too_old", "system"),
    [
        ("onnxscript", "0.5.7", "linux"),  # lacks _framework_apis.torch_2_11, which torch.onnx imports
        ("Pillow", "10.1.0", "linux"),  # takes no Path for a font
        ("SimpleITK", "2.3.1", "linux"),  # reads a MetaImage that is cut short without an error, and drops its modality
        ("torch", "2.12.0", "darwin"),  # may lack grid_sample's border padding on MPS
    ],
)
def test_a_release_that_is_too_old_is_not_allowed(package, too_old, system):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lines = setup["options"]["install_requires"] + setup["options.extras_require"]["all"]
    needs = [Requirement(line) for line in lines.splitlines() if line]
    applying = [need for need in needs if not need.marker or need.marker.evaluate({"sys_platform": system})]
    assert any(need.name == package and too_old not in need.specifier for need in applying)
