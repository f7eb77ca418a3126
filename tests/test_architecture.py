import ast
import configparser
import subprocess
import sys

import pytest
from helpers import ROOT

PACKAGES = {"scanbridge", "mmwhs_pnp", "retouch_mdt"}


def imported_packages(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.split(".")[0]


@pytest.mark.parametrize("package", sorted(PACKAGES))
def test_imports_run_one_way(package):
    files = list((ROOT / package).rglob("*.py"))
    assert files
    assert {name for file in files for name in imported_packages(file)} & PACKAGES <= {package, "scanbridge"}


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
