"""The hub's own client, against a stand-in on this machine that answers the few calls that it makes."""

import base64
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from helpers import finished, read, voxels
from huggingface_hub import ModelCard

pytestmark = pytest.mark.slow


def commit_of(files):
    return hashlib.sha1(b"".join(files.values())).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def answer(self):
        path, repositories = unquote(urlsplit(self.path).path), self.server.repositories
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(path)
        if path == "/api/validate-yaml":
            return self.send({})
        if path == "/api/repos/create":
            request = json.loads(body)
            name, private = f"{request['organization']}/{request['name']}", request.get("private")
            repositories.setdefault(name, {"private": private or request.get("visibility") == "private", "files": {}})
            return self.send({"url": f"{self.server.url}/{name}"})
        parts = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/?([^/]*)/?([^/]*)/?(.*)", path)
        name, action, revision, rest = parts.groups()
        if name not in repositories:
            return self.send({"error": "not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        main, others = repositories[name]["files"], repositories[name].setdefault("branches", {})
        branches = {"": main, "main": main} | others
        if action == "branch":
            others.setdefault(revision, dict(main))
            return self.send({}, 409 if revision in branches else 200)
        files = ({commit_of(files): files for files in branches.values()} | branches).get(revision)
        if files is None:
            return self.send({"error": "no such revision"}, 404, {"X-Error-Code": "RevisionNotFound"})
        commit = commit_of(files)
        if action == "resolve":
            return self.send(files[rest], 200, {"ETag": hashlib.sha1(files[rest]).hexdigest(), "X-Repo-Commit": commit})
        if action == "tree":
            return self.send(
                [
                    {"type": "file", "path": f, "size": len(c), "oid": hashlib.sha1(c).hexdigest()}
                    for f, c in files.items()
                ]
            )
        if action == "preupload":
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            return self.send({"files": [{"path": file["path"]} | modes for file in json.loads(body)["files"]]})
        if action == "commit":
            lines = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            files |= {line["path"]: base64.b64decode(line["content"]) for line in lines}
            return self.send({"commitUrl": f"{self.server.url}/{name}/commit/{commit}", "commitOid": commit})
        about = {"id": name, "sha": commit, "private": repositories[name]["private"]}
        return self.send(about | {"siblings": [{"rfilename": file} for file in files]})

    do_GET = do_HEAD = do_POST = answer

    def send(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))

    def log_message(self, *message):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repositories, server.requests, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        own = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": "stand-in"}
        server.environment = os.environ | own | {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_published_model_is_private_and_comes_back_whole(heart, adapted, hub, tmp_path):
    assert finished("export", adapted, "--out", "hf://lab/heart", env=hub.environment)[0] == 0
    published = hub.repositories["lab/heart"]
    assert published["private"]
    assert {"README.md", "LICENSE", "plan.json", "models/model.pt", "configs/metadata.json"} < set(published["files"])

    hub.requests.clear()
    scan = heart / "ct_train/ct_train_1003_image.nii.gz"
    assert finished("segment", "hf://lab/heart", scan, "--out", tmp_path / "ours", env=hub.environment)[0] == 0
    assert {path.partition("configs/")[2] for path in hub.requests if "configs" in path} == {"metadata.json"}

    download = "download --name heart --source huggingface_hub --repo lab/heart --version main --bundle_dir zoo"
    segment = f"run --config_file zoo/heart/configs/inference.json --dataset_dir {scan} --output_dir theirs"
    for command in (download, segment):
        subprocess.run(
            [sys.executable, "-m", "monai.bundle", *command.split()], cwd=tmp_path, env=hub.environment, check=True
        )
    for folder in ("ours", "theirs"):
        expected = voxels(adapted / "masks/target-1/ct_train_1003.nii.gz")
        np.testing.assert_array_equal(voxels(tmp_path / folder / "ct_train_1003.nii.gz"), expected)


@pytest.mark.slow
def test_the_hub_shows_the_licence_and_the_scores_and_gives_them_back(hub, tmp_path):
    assert finished("export", "heart", "--out", "hf://lab/heart", env=hub.environment)[0] == 0
    card = ModelCard(hub.repositories["lab/heart"]["files"]["README.md"].decode())
    assert card.data.license == "cc-by-nc-sa-4.0"
    assert "non-commercial" in card.text
    assert "88.2" in card.text
    assert finished("export", "hf://lab/heart", "--out", tmp_path / "back", env=hub.environment)[0] == 0
    metadata = read(tmp_path / "back/configs/metadata.json")
    assert (metadata["weights_licence"], metadata["eval_metrics"]["Dice on cine"]) == ("CC BY-NC-SA 4.0", 88.2)


@pytest.mark.slow
def test_a_standalone_bundle_replaces_only_its_own_kind(hub):
    def export(*options):
        return finished("export", "heart", "--out", "hf://lab/heart", *options, env=hub.environment)

    for _ in range(2):
        assert export("--format", "standalone")[0] == 0
    files = hub.repositories["lab/heart"]["files"]
    assert "scripts/convnext.py" in files
    assert ModelCard(files["README.md"].decode()).data.license == "cc-by-nc-sa-4.0"
    status, output = export()
    assert (status, "holds something other than a scanbridge model" in output) == (1, True)


def test_a_branch_is_made_or_reused_and_main_left_alone(hub, tmp_path):
    def export(model, out):
        return finished("export", model, "--out", out, env=hub.environment)

    for model in ("abdomen_ct_to_mr", "oct_cirrus_spectralis"):
        assert export(model, "hf://lab/model@v1")[0] == 0
    assert not hub.repositories["lab/model"]["files"]
    assert export("hf://lab/model@v1", tmp_path / "back")[0] == 0
    assert read(tmp_path / "back/plan.json")["bundle"] == "retouch_mdt_net"

    hub.repositories["lab/model"]["branches"]["other"] = {"config.json": b"{}"}
    status, output = export(model, "hf://lab/model@other")
    assert (status, "hf://lab/model@other: holds something other" in output) == (1, True)


def test_a_public_or_unrelated_repository_is_left_alone_and_a_missing_one_named(adapted, hub, tmp_path):
    hub.repositories["lab/open"] = {"private": False, "files": {}}
    hub.repositories["lab/other"] = {"private": True, "files": {"config.json": b"{}"}}
    for name, cause in (("open", "--public"), ("other", "something other")):
        status, output = finished("export", adapted, "--out", f"hf://lab/{name}", env=hub.environment)
        assert (status, cause in output) == (1, True)
    assert not [path for path in hub.requests if "commit" in path]
    status, output = finished("export", "hf://lab/none", "--out", tmp_path / "out", env=hub.environment)
    assert (status, "hf://lab/none: " in output) == (1, True)
