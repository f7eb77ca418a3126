import re
import shutil

import numpy as np
import pytest
import torch
from helpers import adapt_arguments, read, readme_script, run, run_script, same_weights, voxels, weights
from monai.bundle import ConfigParser
from monai.transforms import SaveImaged

from scanbridge.common.errors import UserError
from scanbridge.installed import installed_bundle
from scanbridge.runs.workflow import Workflow


@pytest.mark.slow
def test_the_readmes_commands_match_scanbridge(heart, tmp_path):
    script = readme_script("mmwhs_pnp_adanet")
    script = re.sub(r"--steps \d+", "--steps 40 --patch 32 --batch_size 4", script)
    assert script.count("python -m monai.bundle run") == 4
    (tmp_path / "MM-WHS").symlink_to(heart)
    run_script(script, tmp_path)

    run(*adapt_arguments(heart, tmp_path / "run", "train.steps=40", "adapt.steps=40"))
    assert same_weights(weights(tmp_path / "model"), weights(tmp_path / "run/bundle"))
    run("segment", tmp_path / "model", heart / "ct_train", "--out", tmp_path / "ours")
    masks = sorted((tmp_path / "ours").glob("*.nii.gz"))
    assert len(masks) == 6
    assert any(voxels(mask).any() for mask in masks)
    for mask in masks:
        np.testing.assert_array_equal(voxels(mask), voxels(tmp_path / "masks" / mask.name))
    summary = read(tmp_path / "run/metrics.json")["domains"]["ct"]["after"]["summary"]
    assert read(tmp_path / "scores/metrics.json")["summary"]["ct"] == summary


def test_training_from_scratch_does_not_replace_a_model(heart, adapted, tmp_path):
    bundle = shutil.copytree(adapted / "bundle", tmp_path / "bundle")
    with pytest.raises(UserError, match="holds a trained model"):
        Workflow("mmwhs_pnp_adanet", ["train"], {"steps": 1}, bundle_root=bundle, dataset_dir=heart / "mr_train").run()
    assert same_weights(weights(bundle), weights(adapted / "bundle"))


def test_a_runs_configs_are_the_installed_ones(adapted):
    own = {file.name: file.read_bytes() for file in (adapted / "bundle/configs").iterdir()}
    del own["metadata.json"]
    assert {"train.json", "adapt.json", "adabn.json", "inference.json", "evaluate.json"} < set(own)
    assert own == {name: (installed_bundle("mmwhs_pnp_adanet") / "configs" / name).read_bytes() for name in own}


def test_the_metadata_names_the_channels(adapted):
    formats = read(adapted / "bundle/configs/metadata.json")["network_data_format"]
    assert formats["outputs"]["pred"]["channel_def"]["4"] == "ascending aorta"


@pytest.mark.parametrize("domain", ["ct", ["auto", "mr", "ct"]])
def test_inference_keeps_monai_labels_contract(heart, adapted, tmp_path, domain):
    """MONAI Label parses `inference.json` alone, loads the weights itself, drops the saver, and wants indices."""
    parser = ConfigParser()
    parser.read_config(adapted / "bundle/configs/inference.json")
    parser["bundle_root"] = str(adapted / "bundle")
    assert parser.get_parsed_content("displayable_configs") == {"domain": ["auto", "mr", "ct"]}
    network = parser.get_parsed_content("network_def").eval()
    with pytest.raises(RuntimeError, match="missing"):
        network.load_state_dict({}, strict=False)
    network.load_state_dict(weights(adapted / "bundle"), strict=False)

    image = heart / "ct_train/ct_train_1003_image.nii.gz"
    data = {"image": str(image), "domain": domain}
    for transform in parser.get_parsed_content("preprocessing").transforms:
        data = transform(data)
    with torch.no_grad():
        data["pred"] = parser.get_parsed_content("inferer")(data["image"][None], network)[0]
    parser.parse()  # it rebuilds the transforms between the steps
    for transform in parser.get_parsed_content("postprocessing").transforms:
        data = data if isinstance(transform, SaveImaged) else transform(data)

    run("segment", adapted, image, "--out", tmp_path)
    assert data["pred"].dtype == torch.uint8
    served = np.array([0, 205, 420, 500, 820])[data["pred"].numpy()[0]]
    np.testing.assert_array_equal(served, voxels(tmp_path / "ct_train_1003.nii.gz"))
