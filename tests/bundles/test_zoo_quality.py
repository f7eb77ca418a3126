"""What MONAI's Model Zoo asks of a bundle, which it checks without any data."""

import pytest
from helpers import read, run
from monai.bundle import create_workflow, verify_metadata, verify_net_in_out
from monai.bundle import run as bundle_run

from scanbridge import __version__
from scanbridge.common.errors import user_error_behind
from scanbridge.installed import BUNDLES, installed_bundle

SHIPPED = {str(configs.parent.relative_to(BUNDLES)): configs.parent for configs in sorted(BUNDLES.rglob("configs"))}


@pytest.fixture(params=[*SHIPPED, "adapted", "translator"])
def bundle(request, tmp_path):
    if request.param in SHIPPED:
        return SHIPPED[request.param]
    run("export", request.getfixturevalue(request.param), "--out", tmp_path / "exported")
    return tmp_path / "exported"


def test_a_bundle_has_its_texts_its_shapes_and_monais_properties(bundle, vgg_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    meta = bundle / "configs/metadata.json"
    assert all((bundle / file).stat().st_size > 500 for file in ("LICENSE", "docs/README.md"))
    assert read(meta)["version"] == __version__
    assert __version__ in read(meta)["changelog"]
    verify_net_in_out("network_def", str(meta), str(bundle / "configs/inference.json"), n=4, bundle_root=str(bundle))
    for config, kind in (("train", "train"), ("inference", "infer")):
        file = bundle / f"configs/{config}.json"
        ids = {"vgg": str(vgg_file)} if "vgg" in read(file) else {}
        workflow = create_workflow(config_file=str(file), workflow_type=kind, logging_file=False, **ids)
        assert workflow.check_properties() == []


def test_its_metadata_follows_the_schema(bundle, real_data):
    verify_metadata(str(bundle / "configs/metadata.json"), str(real_data / "meta_schema_20240725.json"))


@pytest.mark.parametrize(
    ("config", "ids", "cause"),
    [
        ("inference", {"dataset_dir": None}, "no scans to work on"),
        ("inference", {"domian": "ct"}, "Did you mean 'domain'"),
        ("inference", {"uncertainty": "false"}, "expected True or False"),
        ("inference", {"domain": "pet"}, "knows no domain 'pet'"),
        ("inference", {"bundle_root": str(installed_bundle("mmwhs_pnp_adanet")), "domain": "ct"}, "no trained model"),
        ("train", {"dataset_dir": None, "bundle_root": "new"}, "No source data"),
        ("train", {"step": 5}, "Did you mean 'steps'"),
    ],
)
def test_monais_own_run_never_does_nothing_in_silence(heart, adapted, tmp_path, monkeypatch, config, ids, cause):
    monkeypatch.chdir(tmp_path)
    ids = {"dataset_dir": str(heart / "ct_train/ct_train_1003_image.nii.gz")} | ids
    with pytest.raises(RuntimeError) as raised:
        bundle_run(config_file=str(adapted / f"bundle/configs/{config}.json"), **ids)
    assert cause in str(user_error_behind(raised.value))
