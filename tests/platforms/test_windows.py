"""What differs on Windows, as far as another system can show it."""

import json
import os
import sys
from functools import partial
from types import SimpleNamespace

import pytest
from helpers import make_plan
from monai.bundle import ConfigParser, config_parser

from scanbridge.common.files import atomic, atomic_folder
from scanbridge.installed import BUNDLES
from scanbridge.label import launch, serving
from scanbridge.label.store import AppFolder
from scanbridge.networks import build_network
from scanbridge.sharing.bundle_writer import METADATA, write_bundle


@pytest.fixture
def assert_shared(tmp_path):
    """Windows gives a new file the permissions of the folders around it, and the file keeps them when it is moved."""

    def check(path):
        folders = [folder for folder in path.parents if tmp_path in folder.parents]
        assert {folder.stat().st_mode & 0o777 for folder in folders} == {0o755}

    earlier = os.umask(0o022)
    yield check
    os.umask(earlier)


@pytest.mark.parametrize("writing", [atomic, atomic_folder])
def test_no_result_is_made_in_a_private_folder(tmp_path, assert_shared, writing):
    with writing(tmp_path / "result") as scratch:
        scratch.touch()
        assert_shared(scratch)
    assert [entry.name for entry in tmp_path.iterdir()] == ["result"]


def test_nor_is_a_model_that_monai_label_trained(tmp_path, assert_shared, monkeypatch):
    def workflow(*configs, bundle_root, **values):
        assert_shared(bundle_root)
        return SimpleNamespace(run=bundle_root.mkdir)

    app = AppFolder(tmp_path / "app")
    make_plan().save(app.start / "plan.json")
    monkeypatch.setattr(serving, "Workflow", workflow)
    assert serving.ServedModel(app, tmp_path).fine_tune([{"domain": "b"}], steps=1) == app.latest != app.start


def test_monai_reads_any_name_from_a_bundle_under_cp1252(tmp_path, monkeypatch):
    plan, name = make_plan(), "Milzgefäß 肝臓"
    plan = plan.model_copy(update={"labels": [plan.labels[0].model_copy(update={"name": name})]})
    write_bundle(tmp_path, plan, build_network(plan, False), [])
    monkeypatch.setattr(config_parser, "open", partial(open, encoding="cp1252"), raising=False)
    outputs = ConfigParser.load_config_file(tmp_path / METADATA)["network_data_format"]["outputs"]
    assert outputs["pred"]["channel_def"]["1"] == name
    files = [*tmp_path.rglob("*.json"), *BUNDLES.rglob("configs/*")]
    assert [file for file in files if not file.read_bytes().isascii()] == []


def test_the_label_server_gets_its_arguments_whole_and_is_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "sys", SimpleNamespace(platform="win32", exit=sys.exit))
    monkeypatch.setattr(os, "execve", lambda *call: pytest.fail("On Windows, execve does not quote."))
    arguments = ["My Scans", json.dumps({"domain": "T2 SPIR"})]
    server = "import json, os, sys; open(os.environ['NOTE'], 'w').write(json.dumps(sys.argv[1:])); sys.exit(3)"
    with pytest.raises(SystemExit, match="3"):
        launch.become([sys.executable, "-c", server, *arguments], os.environ | {"NOTE": str(tmp_path / "note")})
    assert json.loads((tmp_path / "note").read_text()) == arguments
