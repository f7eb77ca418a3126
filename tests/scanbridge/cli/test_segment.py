import itertools
import shutil

import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import failure, read, run, save, voxels


def scan(heart, modality):
    return heart / f"{modality}_train" / f"{modality}_train_1001_image.nii.gz"


@pytest.mark.slow
@pytest.mark.parametrize("modality", ["ct", "mr"])
def test_all_48_orientations_give_the_same_mask(heart, adapted, tmp_path, modality):
    original = nib.load(scan(heart, modality))
    turns = itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3))
    for number, turn in enumerate(turns):
        nib.save(original.as_reoriented(np.transpose(turn)), tmp_path / f"{number}.nii")
    run("segment", adapted, tmp_path, "--out", tmp_path / "masks")

    masks = [nib.load(tmp_path / f"masks/{number}.nii") for number in range(48)]
    assert len({nib.aff2axcodes(mask.affine) for mask in masks}) == 48
    first = nib.as_closest_canonical(masks[0])
    assert set(np.unique(first.dataobj)) == {0, 205, 420, 500, 820}
    for number, mask in enumerate(masks):
        np.testing.assert_array_equal(mask.affine, nib.load(tmp_path / f"{number}.nii").affine)
        np.testing.assert_array_equal(nib.as_closest_canonical(mask).dataobj, first.dataobj)


def test_each_scan_is_routed_and_announced(heart, adapted, tmp_path, capsys):
    run("segment", adapted, scan(heart, "ct"), scan(heart, "mr"), "--out", tmp_path / "auto")
    said = capsys.readouterr().out
    assert "ct_train_1001: recognised as ct" in said
    assert "mr_train_1001: recognised as mr" in said
    for domain in ("ct", "mr"):
        run("segment", adapted, scan(heart, "ct"), "--domain", domain, "--out", tmp_path / domain)
    auto, ct, mr = (voxels(tmp_path / name / "ct_train_1001.nii.gz") for name in ("auto", "ct", "mr"))
    assert np.array_equal(auto, ct)
    assert not np.array_equal(auto, mr)


def test_a_scan_of_unclear_modality_asks_for_the_domain_and_the_others_finish(heart, adapted, tmp_path, capsys):
    ct = nib.load(scan(heart, "ct"))
    odd = save(tmp_path / "odd.nii", ct.get_fdata(dtype=np.float32).clip(-125, 275) / 400 + 1, affine=ct.affine)
    message = failure(capsys, "segment", adapted, odd, scan(heart, "ct"), "--out", tmp_path / "masks")
    assert "odd.nii" in message
    assert "--domain" in message
    assert [path.name for path in (tmp_path / "masks").glob("*.nii*")] == ["ct_train_1001.nii.gz"]
    assert "Did you mean 'ct'" in failure(capsys, "segment", adapted, odd, "--domain", "cta", "--out", tmp_path / "m")


def test_masks_overwrite_nothing_but_earlier_masks(heart, adapted, tmp_path, capsys):
    image = shutil.copy(scan(heart, "ct"), tmp_path / "a.nii.gz")
    assert "is an input" in failure(capsys, "segment", adapted, image, "--out", tmp_path)
    label = save(tmp_path / "labels/a.nii.gz", np.ones((2, 2, 2), dtype=np.uint8))
    assert "did not write it" in failure(capsys, "segment", adapted, image, "--out", label.parent)
    assert voxels(label).shape == (2, 2, 2)
    for _ in range(2):
        run("segment", adapted, image, "--out", tmp_path / "masks")


def test_a_corrected_mask_is_not_overwritten(heart, adapted, tmp_path, capsys):
    run("segment", adapted, scan(heart, "ct"), "--out", tmp_path)
    corrected = save(tmp_path / "ct_train_1001.nii.gz", np.ones((2, 2, 2), dtype=np.uint8))
    assert "changed since" in failure(capsys, "segment", adapted, scan(heart, "ct"), "--out", tmp_path)
    assert voxels(corrected).shape == (2, 2, 2)


def test_a_models_own_configs_are_never_run(heart, adapted, tmp_path):
    bundle = shutil.copytree(adapted / "bundle", tmp_path / "bundle")
    (bundle / "configs/inference.json").write_text('{"run": ["$1/0"]}')
    run("segment", bundle, scan(heart, "ct"), "--out", tmp_path / "masks")
    assert voxels(tmp_path / "masks/ct_train_1001.nii.gz").any()


def test_foreign_networks_and_weights_are_refused(heart, adapted, tmp_path, capsys):
    bundle = shutil.copytree(adapted / "bundle", tmp_path / "bundle")
    command = ("segment", bundle, scan(heart, "ct"), "--out", tmp_path / "masks")
    plan = (bundle / "plan.json").read_text()
    assert read(bundle / "plan.json")["network"]["name"] == "dilated"
    (bundle / "plan.json").write_text(plan.replace('"dilated"', '"mmwhs_pnp.segmenter.PnPAdaNet"'))
    assert "--trust" in failure(capsys, *command)
    run(*command, "--trust")
    torch.save({"model": {}}, bundle / "models/model.pt")
    assert "does not fit" in failure(capsys, *command, "--trust")


def test_a_dicom_series_gives_nifti(adapted, real_data, tmp_path):
    run("segment", adapted, real_data / "formats/dicom/ct_siemens_no_extension", "--out", tmp_path)
    assert voxels(tmp_path / "ct_siemens_no_extension.nii.gz").shape == (512, 512, 20)
