"""The real MONAI Label server, over HTTP. Its first start installs MONAI Label."""

import json
import shutil
import socket
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import failure, hostile_copy, process, read, reoriented, run, same_weights, vendor, voxels, weights

from scanbridge.io.reading import read_label, read_scan
from scanbridge.io.volumes.segments import segment_names

NAMES = ["myocardium", "left atrium", "left ventricle", "ascending aorta"]
VALUES = np.array([0, 205, 420, 500, 820])
SCANS = {"ct1": ("ct", 1001, "LPS"), "ct2": ("ct", 1002, "SAR"), "mr1": ("mr", 1001, "PIL"), "mr2": ("mr", 1002, "RAS")}


def wait_for(answer):
    for _ in range(3000):
        with suppress(httpx.ConnectError):
            if result := answer():
                return result
        time.sleep(0.2)
    raise TimeoutError


@contextmanager
def serving(model, studies, app):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = app.with_suffix(".log")
    with log.open("w") as output:
        server = process("label", model, studies, "--out", app, "--port", port, stdout=output)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client:
            wait_for(lambda: server.poll() is not None or client.get("/info/").is_success)
            assert server.poll() is None, log.read_text()
            yield client
    finally:
        server.kill()
        server.wait()


def infer(client, case, folder, **params):
    """As 3D Slicer asks."""
    params = {"result_extension": ".nrrd", "result_dtype": "uint8"} | params
    answer = client.post(f"/infer/scanbridge?image={case}&output=image", data={"params": json.dumps(params)})
    assert answer.is_success, answer.text
    path = folder / f"answer{params['result_extension']}"
    path.write_bytes(answer.content)
    assert read_scan(path).volume.dtype == np.uint8
    return path


@pytest.fixture
def studies(heart, tmp_path):
    for folder, kind in (("studies", "image"), ("truth", "label")):
        (tmp_path / folder).mkdir()
        for case, (domain, number, codes) in SCANS.items():
            image = nib.load(heart / f"{domain}_train/{domain}_train_{number}_{kind}.nii.gz")
            nib.save(reoriented(image, codes), tmp_path / folder / f"{case}.nii.gz")
    return tmp_path / "studies"


@pytest.mark.slow
def test_the_loop_of_reviewing_and_fine_tuning(adapted, studies, tmp_path):
    (stranger, marker), app = hostile_copy(adapted, tmp_path), tmp_path / "app"

    def assert_serves(model):
        run("segment", model, studies, "--out", tmp_path / "masks")
        for case, (domain, _, _) in SCANS.items():
            image, expected = read_scan(studies / f"{case}.nii.gz"), voxels(tmp_path / f"masks/{case}.nii.gz")
            assert expected.any()
            for params in ({}, {"domain": domain, "result_extension": ".nii.gz"}):
                served = read_label(infer(client, case, tmp_path, **params), image).volume
                np.testing.assert_array_equal(VALUES[served], expected)

    def submit(case, order):
        truth = nib.load(tmp_path / f"truth/{case}.nii.gz")
        values = sum(index * (truth.get_fdata() == VALUES[channel]) for index, channel in enumerate(order, start=1))
        nib.save(nib.Nifti1Image(values.astype(np.uint8), truth.affine), tmp_path / "label.nii.gz")
        segments = [{"name": NAMES[channel - 1], "idx": index} for index, channel in enumerate(order, start=1)]
        data, content = {"params": json.dumps({"label_info": segments})}, (tmp_path / "label.nii.gz").read_bytes()
        assert client.put(
            f"/datastore/label?image={case}", data=data, files={"label": ("l.nii.gz", content)}
        ).is_success

    def train():
        assert client.post("/train/scanbridge", json={"steps": 60}).is_success
        task = wait_for(lambda: (task := client.get("/train/").json())["status"] in ("DONE", "ERROR") and task)
        assert task["status"] == "DONE", task["details"]

    def agreement(case):
        truth, served = (
            voxels(tmp_path / f"truth/{case}.nii.gz"),
            VALUES[read_scan(infer(client, case, tmp_path)).volume],
        )
        return 2 * ((truth == served) & (served > 0)).sum() / (np.isin(truth, VALUES[1:]).sum() + (served > 0).sum())

    with serving(stranger, studies, app) as client:
        info = client.get("/info/").json()
        assert (info["labels"], info["models"]["scanbridge"]["labels"]) == (
            NAMES,
            dict(zip(NAMES, range(1, 5), strict=True)),
        )
        assert_serves(adapted)
        assert list(segment_names(infer(client, "ct1", tmp_path, result_extension=".seg.nrrd")).values()) == NAMES
        ranked = sorted(read(tmp_path / "masks/review.json")["cases"], key=lambda c: (c["confidence"], c["case"]))
        offered = [client.post("/activelearning/least_confident", json={}).json()["id"] for _ in SCANS]
        assert offered == [case["case"] for case in ranked]
        assert "no labels" in client.post("/train/scanbridge?run_sync=true", json={}).text

        before = {case: agreement(case) for case in SCANS}
        submit("ct1", [3, 1, 4, 2])  # with the segments reordered
        train()
        assert agreement("ct1") > before["ct1"] + 0.05
        assert agreement("mr1") == before["mr1"]

        submit("mr1", [1, 2, 3, 4])
        train()
        assert [domain["route"] for domain in read(app / "model/2/plan.json")["domains"]] == [2, 1]
        first, second = (weights(app / f"model/{number}") for number in (1, 2))
        assert same_weights(first, {name: second[name] for name in first})  # MR's labels changed MR's route alone
        assert agreement("mr1") != before["mr1"]
        assert_serves(app / "model/2")
        assert client.post("/activelearning/least_confident", json={}).json()["id"] in ("ct2", "mr2")

        for headers in ({"Origin": "https://example.org"}, {"Host": "example.org"}):
            assert client.get("/datastore/image?image=ct1", headers=headers).status_code == 403
        torch.save(first, app / "model/2/models/model.pt")
        answer = client.post("/infer/scanbridge?image=ct1")
        assert (answer.status_code, "does not fit" in answer.text) == (422, True)
    assert not marker.exists()


@pytest.mark.slow
def test_it_adapts_to_the_unlabelled_scans(adapted, studies, tmp_path):
    for scan in studies.glob("mr*"):
        scan.unlink()
    with serving(adapted, studies, tmp_path / "app") as client:
        assert client.post("/train/adapt", json={"steps": 8}).is_success
        task = wait_for(lambda: (task := client.get("/train/").json())["status"] in ("DONE", "ERROR") and task)
        assert task["status"] == "DONE", task["details"]
        served = read_scan(infer(client, "ct1", tmp_path)).volume
    before, after = weights(adapted / "bundle"), weights(tmp_path / "app/model/1")
    assert same_weights(before, {name: after[name] for name in before})
    run("segment", tmp_path / "app/model/1", studies, "--domain", "local", "--out", tmp_path / "masks")
    np.testing.assert_array_equal(VALUES[served], voxels(tmp_path / "masks/ct1.nii.gz"))


@pytest.mark.slow
def test_a_translator_gives_its_picture_in_bytes(retina, translator, tmp_path):
    scan = min(vendor(retina, "Spectralis").glob("*/oct.mhd"))
    studies = Path(shutil.copytree(scan.parent, tmp_path / "studies", ignore=shutil.ignore_patterns("reference*")))
    run("translate", translator, scan, "--domain", "spectralis", "--to", "topcon", "--out", tmp_path / "out")
    expected = read_scan(min((tmp_path / "out").rglob("images/*.mhd")))
    with serving(translator, studies, tmp_path / "app") as client:
        served = read_scan(infer(client, "oct", tmp_path, domain="spectralis", to="topcon"))
    assert expected.volume.dtype == np.uint16
    np.testing.assert_allclose(served.volume, expected.volume / 257, atol=1)
    np.testing.assert_allclose(served.affine, expected.affine, atol=1e-6)


def test_wrong_weights_and_folders_stop_it_before_it_starts(adapted, studies, tmp_path, capsys):
    assert "holds no scan files" in failure(capsys, "label", adapted, tmp_path / "none", "--out", tmp_path / "app")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "in use" in failure(capsys, "label", adapted, studies, "--out", tmp_path / "app", "--port", port)
    assert "not a scanbridge app" in failure(capsys, "label", adapted, studies, "--out", studies, "--port", port)
    bundle = shutil.copytree(adapted / "bundle", tmp_path / "bundle")
    torch.save({}, bundle / "models/model.pt")
    assert "does not fit" in failure(capsys, "label", bundle, studies, "--out", tmp_path / "app")
