import configparser
import json
import subprocess
import sys

from helpers import ROOT, blob_folder

from scanbridge.common.extras import EXTRAS

PACKAGES = {"scanbridge", "mmwhs_pnp", "retouch_mdt"}
RUN_COMMANDS = """
import gc, json, sys
gc.disable()  # it would double the time that importing PyTorch takes
commands, hidden = json.loads(sys.argv[1])
sys.modules.update(dict.fromkeys(hidden))
from scanbridge.cli.main import main

def status(command):
    try:
        return main(command.split())
    except SystemExit as stop:
        return stop.code

print(json.dumps([[status(command) for command in commands], list(sys.modules)]))
"""


def statuses_and_imports(commands, folder, hidden=()):
    """Run commands in a fresh Python, in which the `hidden` modules cannot be imported."""
    call = [sys.executable, "-c", RUN_COMMANDS, json.dumps([list(commands), list(hidden)])]
    output = subprocess.run(call, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def test_every_package_is_installed():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {
        ".".join(file.parent.relative_to(ROOT).parts) for p in PACKAGES for file in (ROOT / p).rglob("__init__.py")
    }
    assert set(setup["options"]["packages"].split()) == found | {"scanbridge.bundles"}


def test_help_checks_scoring_masks_and_mistakes_import_no_torch(tmp_path):
    blob_folder(tmp_path / "scans")
    expected = {
        "--help": 0,
        "adapt --help": 0,
        "check scans": 0,
        "evaluate --predictions scans/labels scans --out scores": 0,
        "segment --no-such-option": 2,
        "train --source scans --out run --steps 0": 2,
        "train --source scans --out run --method misspelt": 1,
        "adapt --source scans --target ct=misspelt --out run": 1,
        "segment abdomen_mr_to_ct misspelt --out masks": 1,
        "segment misspelt scans --out masks": 1,
        "segment oct_cirrus_spectralis scans --out masks": 1,
        "evaluate abdomen_mr_to_ct --out scores": 1,
    }
    statuses, imported = statuses_and_imports(expected, tmp_path)
    assert statuses == list(expected.values())
    assert not {"torch", "monai"} & set(imported)


def test_segment_needs_no_extra_and_imports_no_other_commands_code(tmp_path):
    blob_folder(tmp_path / "scans", cases=1, spacing=(8, 8, 8), ct=True)
    hidden = [module for modules in EXTRAS.values() for module in modules]
    command = "segment abdomen_mr_to_ct scans/images --domain ct --out masks"
    statuses, imported = statuses_and_imports([command], tmp_path, hidden)
    assert statuses == [0]
    others = "training sampling label runs.resolving runs.training sharing.export sharing.hub sharing.onnx"
    assert not {f"scanbridge.{name}" for name in others.split()} & set(imported)
