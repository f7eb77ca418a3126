import json
import pickle
import shutil
import zipfile
from pathlib import Path

import monai.bundle
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, failure, hostile_copy, read, run, same_weights, voxels, weights

from scanbridge.common.errors import user_error_behind
from scanbridge.installed import pretrained_bundles
from scanbridge.networks import load_model
from scanbridge.planning.plan import Plan
from scanbridge.sharing import archive


@pytest.fixture
def scan(heart):
    return heart / "ct_train/ct_train_1003_image.nii.gz"


def test_a_zip_works_from_any_directory_through_monai_and_scanbridge(adapted, scan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("export", adapted, "--out", "heart.zip")
    monai.bundle.download("heart", url=Path("heart.zip").absolute().as_uri(), bundle_dir="zoo", progress=False)
    for kind in ("train", "inference"):
        network = monai.bundle.load("heart", bundle_dir="zoo", workflow_type=kind, device="cpu")
        assert same_weights(network.state_dict(), weights(adapted / "bundle"))

    monai.bundle.run(config_file="zoo/heart/configs/inference.json", dataset_dir=str(scan), output_dir="theirs")
    run("segment", "heart.zip", scan, "--out", "ours")
    expected = voxels(adapted / "masks/target-1/ct_train_1003.nii.gz")
    assert expected.any()
    for folder in ("theirs", "ours"):
        np.testing.assert_array_equal(voxels(f"{folder}/ct_train_1003.nii.gz"), expected)


def test_monais_load_refuses_weights_that_do_not_fit(adapted, tmp_path):
    run("export", adapted, "--out", tmp_path / "heart")
    torch.save({"model": weights(adapted / "bundle")}, tmp_path / "heart/models/model.pt")
    with pytest.raises(RuntimeError) as raised:
        monai.bundle.load("heart", bundle_dir=tmp_path, device="cpu")
    assert "does not fit" in str(user_error_behind(raised.value))


@pytest.mark.parametrize("form", ["folder", "zip", pytest.param("onnx", marks=pytest.mark.slow)])
def test_an_export_holds_no_name_or_path_of_the_training_data(heart, adapted, tmp_path, form):
    model = shutil.copytree(adapted, tmp_path / "run", ignore=shutil.ignore_patterns("cache", "stages"))
    run("segment", model, heart / "ct_train/ct_train_1001_image.nii.gz", "--out", model / "bundle/masks")
    run("export", model, "--out", tmp_path / "out/model", "--format", form)
    if form == "zip":
        shutil.unpack_archive(tmp_path / "out/model.zip", tmp_path / "out")
    files = [file for file in (tmp_path / "out/model").rglob("*") if file.is_file()]
    assert len(files) > 10
    secrets = ["_train_10", "mr_train", "ct_train", *map(str, (heart, adapted, tmp_path, ROOT))]
    for file in files:
        content = str(file.relative_to(tmp_path)).encode() + file.read_bytes()
        assert not [secret for secret in secrets if secret.encode() in content], file


def test_nothing_is_overwritten(adapted, tmp_path, capsys):
    (tmp_path / "mine.zip").write_text("mine")
    for out in (tmp_path, tmp_path / "mine.zip"):
        assert "exists" in failure(capsys, "export", adapted, "--out", out)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_strangers_configs_never_run(heart, adapted, scan, tmp_path):
    bundle, marker = hostile_copy(adapted, tmp_path)
    zipped = shutil.make_archive(tmp_path / "stranger", "zip", bundle)
    run("segment", bundle, scan, "--out", tmp_path / "a")
    run("evaluate", zipped, heart / "ct_train", "--out", tmp_path / "b")
    run("train", "--from", zipped, "--source", heart / "ct_train", "--steps", 2, "--out", tmp_path / "c")
    run("export", zipped, "--out", tmp_path / "d")
    for made in ("c/bundle", "d"):
        config = str(tmp_path / made / "configs/inference.json")
        monai.bundle.run(config_file=config, dataset_dir=str(scan), output_dir=str(tmp_path / made / "masks"))
    assert not marker.exists()

    monai.bundle.run(
        config_file=str(bundle / "configs/inference.json"), dataset_dir=str(scan), output_dir=str(tmp_path / "e")
    )
    assert marker.exists()  # so it would have


def test_weights_that_hold_code_are_refused(adapted, scan, tmp_path, capsys):
    bundle, marker = hostile_copy(adapted, tmp_path)

    class Touch:
        def __reduce__(self):
            return open, (str(marker), "w")

    (bundle / "models/model.pt").write_bytes(pickle.dumps(Touch(), protocol=2))
    assert "more than weights" in failure(capsys, "segment", bundle, scan, "--out", tmp_path / "out")
    assert not marker.exists()


def test_a_plan_that_names_code_needs_trust(adapted, tmp_path, capsys):
    bundle, _ = hostile_copy(adapted, tmp_path)
    (bundle / "plan.json").write_text(json.dumps(read(bundle / "plan.json") | {"network": {"name": "builtins.dict"}}))
    assert "--trust" in failure(capsys, "export", bundle, "--out", tmp_path / "out")


def test_a_zip_cannot_write_outside_its_folder(adapted, scan, tmp_path, capsys):
    run("export", adapted, "--out", tmp_path / "model.zip")
    for name in (f"model/{'../' * 20}{tmp_path}/marker", f"{tmp_path}/marker"):
        path = shutil.copy(tmp_path / "model.zip", tmp_path / "bad.zip")
        with zipfile.ZipFile(path, "a") as zipped:
            zipped.writestr(name, "x")
        assert "outside its own folder" in failure(capsys, "segment", path, scan, "--out", tmp_path / "out")
    assert not (tmp_path / "marker").exists()


def test_a_damaged_or_oversized_zip_is_refused(adapted, scan, tmp_path, capsys):
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("plan.json", bytes(archive.MOST_TEXT_BYTES + 1))
        zipped.writestr("models/model.pt", "")
    assert "over the limit" in failure(capsys, "segment", tmp_path / "big.zip", scan, "--out", tmp_path / "out")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "big.zip").read_bytes()[:999])
    assert "cut.zip: not a bundle's zip" in failure(capsys, "export", tmp_path / "cut.zip", "--out", tmp_path / "out")


def test_a_zipped_run_opens_as_its_final_model(adapted, tmp_path):
    run("export", shutil.make_archive(tmp_path / "run", "zip", adapted.parent), "--out", tmp_path / "out")
    assert same_weights(weights(tmp_path / "out"), weights(adapted / "bundle"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pnp", "abdomen_mr_to_ct", "oct_cirrus_spectralis"])
def test_onnx_matches_pytorch_for_each_domain(adapted, tmp_path, name):
    bundle = pretrained_bundles().get(name, adapted / "bundle")
    run("export", bundle, "--out", tmp_path, "--format", "onnx")
    plan, network, outputs = Plan.of_bundle(bundle), load_model(bundle), []
    torch.manual_seed(1)
    inputs = {"image": torch.rand(1, plan.in_channels, 112, 160)}
    inputs |= {"noise": torch.randn(1, 4, 112, 160)} if plan.is_translator else {}
    for domain in plan.domains:
        session = onnxruntime.InferenceSession(tmp_path / "onnx" / f"{domain.name}.onnx")
        outputs += session.run(None, {key: value.numpy() for key, value in inputs.items()})
        image, *noise = inputs.values()
        np.testing.assert_allclose(outputs[-1], network(image, domain.route, *noise).detach(), atol=1e-3)
    assert np.abs(outputs[0] - outputs[1]).max() > 0.01
