import configparser
import subprocess
import sys

from helpers import ROOT

PACKAGES = {"scanbridge", "mmwhs_pnp", "retouch_mdt"}


def test_every_package_is_installed():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {
        ".".join(file.parent.relative_to(ROOT).parts) for p in PACKAGES for file in (ROOT / p).rglob("__init__.py")
    }
    assert set(setup["options"]["packages"].split()) == found | {"scanbridge.bundles"}


def test_help_does_not_import_torch():
    code = "import sys, scanbridge.cli.main as m; m.build_parser().format_help(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
