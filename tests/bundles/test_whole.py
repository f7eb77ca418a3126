"""The bundles are whole as git holds them, and their copies have not drifted."""

import shutil
import subprocess

import copy_shared
import pytest
from helpers import ROOT, read, run, voxels
from monai.bundle import create_workflow
from monai.bundle import run as bundle_run

from scanbridge.installed import BUNDLES, pretrained_bundles
from scanbridge.planning.catalogue import plan_network
from scanbridge.planning.plan import Plan
from scanbridge.sharing.usable_configs import usable_configs

APPLYING_AND_TRAINING = {"inference", "evaluate", "train", "multi_gpu_train", "logging"}


def test_each_copy_equals_its_original():
    stale = [
        copy for copy, content in copy_shared.copies().items() if not copy.exists() or copy.read_bytes() != content
    ]
    assert stale + copy_shared.unusable() == [], "Run tools/copy_shared.py."


@pytest.mark.parametrize(("variant", "ids"), copy_shared.VARIANTS.items())
def test_a_variant_differs_in_its_listed_ids_alone(variant, ids):
    assert copy_shared.differing_ids(variant) == ids


@pytest.mark.parametrize(
    ("model", "bundle", "network", "size", "overlays"),
    [
        (
            "heart",
            "scanbridge_segmenter",
            "convnext",
            "cpu",
            "adapt fine_tune random_appearance source_free",
        ),
        ("heart", "mmwhs_pnp_adanet", "dilated", "gpu", "adabn adapt adapt_gpu adda dann train_gpu"),
        ("heart", "mmwhs_pnp_adanet", "unet", "cpu", ""),
        ("oct_cirrus_spectralis", "retouch_mdt_net", "mdt", "paper", "train_paper"),
        ("oct_cirrus_spectralis", "retouch_mdt_net", "cyclegan", "cpu", "cyclegan"),
    ],
)
def test_a_model_gets_the_configs_of_its_own_network_and_size(model, bundle, network, size, overlays):
    plan = Plan.of_bundle(pretrained_bundles()[model])
    plan = plan.model_copy(update={"bundle": bundle, "network": plan_network(network, size, plan.is_translator)})
    assert {file.stem for file in usable_configs(plan)} == APPLYING_AND_TRAINING | set(overlays.split())


@pytest.fixture(scope="module")
def archived(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archived")
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    subprocess.run(["git", "archive", "--output", folder / "bundles.zip", "HEAD", "bundles"], cwd=ROOT, check=True)
    shutil.unpack_archive(folder / "bundles.zip", folder)
    return folder / "bundles"


@pytest.mark.parametrize("name", sorted(str(each.parent.relative_to(BUNDLES)) for each in BUNDLES.rglob("configs")))
def test_the_committed_bundle_has_its_files_and_builds_its_network(archived, name):
    bundle = archived / name
    configs = {file.stem for file in (bundle / "configs").iterdir()}
    assert configs >= APPLYING_AND_TRAINING | {"metadata"}
    assert "Apache License" in (bundle / "LICENSE").read_text(encoding="utf-8")
    assert (bundle / "docs/README.md").is_file()
    workflow = create_workflow(config_file=str(bundle / "configs/inference.json"), workflow_type="infer")
    assert workflow.bundle_root == str(bundle)
    assert list(workflow.network_def.parameters())


@pytest.mark.slow
def test_the_committed_bundles_train_and_segment(archived, heart, tmp_path):
    def from_config(config, **ids):
        bundle_run(config_file=str(archived / config), **{name: str(path) for name, path in ids.items()})

    scan = heart / "ct_train/ct_train_1003_image.nii.gz"
    from_config("pretrained/abdomen/configs/inference.json", dataset_dir=scan, domain="ct", output_dir=tmp_path / "a")
    run("segment", "abdomen", scan, "--domain", "ct", "--out", tmp_path / "b")
    theirs, ours = (voxels(min((tmp_path / folder).glob("*.nii.gz"))) for folder in "ab")
    assert ours.any()
    assert (theirs == ours).all()

    ids = {"bundle_root": str(tmp_path / "model"), "dataset_dir": str(heart / "mr_train"), "steps": 2}
    bundle_run(config_file=str(archived / "mmwhs_pnp_adanet/configs/train.json"), **ids)
    assert read(tmp_path / "model/plan.json")["network"]["name"] == "dilated"
