import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from helpers import failure, read, run, save, voxels
from monai.bundle import run as bundle_run
from PIL import Image

from scanbridge.installed import pretrained_bundles

SEGMENTERS = ["abdomen", "abdomen_ct_to_mr", "abdomen_mr_to_ct"]


def mean_dice(model, data, out):
    run("evaluate", model, data, "--out", out)
    (summary,) = read(out / "metrics.json")["summary"].values()
    return summary["as_segmented"]["mean"]["dice"]["mean"]


def test_each_is_small_and_its_card_has_its_terms():
    assert list(pretrained_bundles()) == [*SEGMENTERS, "fundus_vessels", "heart", "oct_cirrus_spectralis"]
    for folder in pretrained_bundles().values():
        assert sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) < 8e6
        assert "creativecommons.org/licenses" in (folder / "docs/README.md").read_text(encoding="utf-8")


def test_the_list_gives_the_scores_of_the_cards(capsys):
    run("models")
    listed = capsys.readouterr().out
    for name, folder in pretrained_bundles().items():
        assert name in listed.splitlines()
        for score in read(folder / "configs/metadata.json")["eval_metrics"].values():
            assert str(score) in listed
            assert str(score) in (folder / "docs/README.md").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "folder"), [("heart", "heart/lge"), ("fundus_vessels", "fundus/hrf")])
def test_it_recognises_its_test_cases_and_scores_as_listed(real_data, tmp_path, name, folder):
    listed = read(pretrained_bundles()[name] / "configs/metadata.json")["eval_metrics"][f"Dice on {Path(folder).name}"]
    assert mean_dice(name, f"unnamed={real_data / folder}", tmp_path) == pytest.approx(listed, abs=0.2)


def test_a_misspelt_name_lists_the_models(tmp_path, capsys):
    assert "abdomen_mr_to_ct" in failure(capsys, "segment", "belly", tmp_path, "--out", tmp_path / "out")


def test_the_translator_runs_by_name(real_data, tmp_path):
    picture = min((real_data / "oct/cirrus/imagesTs").iterdir())
    run("translate", "oct_cirrus_spectralis", picture, "--out", tmp_path)
    assert [file.stem for file in (tmp_path / "cirrus_to_spectralis/images").iterdir()] == [picture.stem]


@pytest.mark.parametrize("name", SEGMENTERS)
def test_its_own_configs_give_scanbridges_mask(real_data, tmp_path, name):
    scan, root = min((real_data / "abdomen/mr/imagesTs").iterdir()), pretrained_bundles()[name]
    run("segment", name, scan, "--out", tmp_path / "ours")
    paths = {"bundle_root": root, "dataset_dir": scan, "output_dir": tmp_path / "theirs"}
    bundle_run(config_file=str(root / "configs/inference.json"), **{key: str(path) for key, path in paths.items()})
    ours = voxels(tmp_path / "ours" / scan.name)
    assert len(np.unique(ours)) == 5
    np.testing.assert_array_equal(ours, voxels(tmp_path / "theirs" / scan.name))


@pytest.mark.parametrize("name", SEGMENTERS)
@pytest.mark.parametrize("scan", ["nifti/anatomical.nii", "nifti/patient071_frame01.nii.gz"])
def test_a_head_and_a_heart_are_unfamiliar_or_score_low(real_data, tmp_path, name, scan):
    run("segment", name, real_data / "formats" / scan, "--domain", "mr", "--out", tmp_path)
    (case,) = read(tmp_path / "review.json")["cases"]
    assert case["unfamiliar"] or case["confidence"] < 0.65


@pytest.mark.slow
@pytest.mark.parametrize("name", SEGMENTERS)
def test_a_ct_with_full_air_and_bone_and_a_wider_view_scores_the_same(real_data, tmp_path, name):
    windowed, ordinary, padding = real_data / "abdomen/ct", tmp_path / "ct", np.array([(30, 18), (20, 35), (4, 6)])
    for file in (windowed / "imagesTs").iterdir():
        image = nib.load(file)
        units = image.get_fdata(dtype=np.float32)
        units = np.select([units < -124, units > 274], [-1000, 1200], units).round().astype(np.int16)
        affine = image.affine @ nib.affines.from_matvec(np.eye(3), -padding[:, 0])
        save(ordinary / "imagesTs" / file.name, np.pad(units, padding, constant_values=-1024), affine=affine)
        label = np.pad(voxels(windowed / "labelsTs" / file.name), padding)
        save(ordinary / "labelsTs" / file.name, label, affine=affine)
    labels = read(windowed / "dataset.json")["labels"]
    (ordinary / "dataset.json").write_text(json.dumps({"labels": labels}))
    usual = mean_dice(name, windowed, tmp_path / "a")
    assert usual > 70
    assert mean_dice(name, ordinary, tmp_path / "b") == pytest.approx(usual, abs=2)


@pytest.mark.parametrize(("change", "said"), [("cut", "at its own scale"), ("shrunk", "rescaled by 3.")])
def test_a_cut_out_keeps_its_scale_and_a_smaller_camera_does_not(real_data, tmp_path, capsys, change, said):
    for kind, ending, sampling in (("images", "jpg", Image.LANCZOS), ("labels", "png", Image.NEAREST)):
        picture = Image.open(real_data / f"fundus/chase/{kind}Tr/chase_02L.{ending}")
        picture = picture.crop((300, 300, 600, 588)) if change == "cut" else picture.resize((300, 288), sampling)
        (tmp_path / kind).mkdir()
        picture.save(tmp_path / kind / "eye.png")
    shutil.copy(real_data / "fundus/chase/dataset.json", tmp_path)
    assert mean_dice("fundus_vessels", tmp_path, tmp_path / "scores") > 78
    assert said in capsys.readouterr().out
