import logging

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import blob_case, blob_folder, read, run, save_dicom, vendor, voxels
from monai.transforms import LoadImage
from PIL import Image

import scanbridge
from scanbridge.io.reading import read_image, read_label, read_scan


def test_any_kind_of_image_gives_the_commands_mask_as_that_kind(heart, adapted):
    model, path = scanbridge.load(adapted), heart / "ct_train/ct_train_1003_image.nii.gz"
    expected, image = voxels(adapted / "masks/target-1/ct_train_1003.nii.gz"), nib.load(path)
    result = model.segment(path)
    (listed,) = (c for c in read(adapted / "masks/target-1/review.json")["cases"] if c["case"] == "ct_train_1003")
    assert (result.domain, result.confidence, result.volumes) == ("ct", listed["confidence"], listed["ml"])
    assert result.labels["ascending aorta"] == 820
    masks = [
        result.mask.dataobj,
        model.segment(image).mask.dataobj,
        sitk.GetArrayFromImage(model.segment(sitk.ReadImage(str(path))).mask).T,
        model.segment(LoadImage(ensure_channel_first=True)(path)).mask.numpy()[0],
        model.segment(image.get_fdata(), affine=image.affine).mask,
    ]
    np.testing.assert_array_equal(masks, [expected] * len(masks))
    with pytest.raises(scanbridge.UserError, match="affine"):
        model.segment(image.get_fdata())
    with pytest.raises(scanbridge.UserError, match="is a segmenter"):
        model.translate(image)


def test_python_and_monai_write_further_formats(heart, adapted, tmp_path):
    model, image = scanbridge.load(adapted), nib.load(heart / "mr_train/mr_train_1001_image.nii.gz")
    uids = {"StudyInstanceUID": "1.2", "FrameOfReferenceUID": "1.3"}
    series, out = save_dicom(tmp_path / "p1", image.get_fdata(), image.affine, Modality="MR", **uids), tmp_path / "out"
    model.segment_files(series, out, format="rtstruct")
    config = str(model.folder / "configs/inference.json")
    monai.bundle.run(config_file=config, dataset_dir=str(series), output_dir=str(out), format="dicom-seg")
    mask = voxels(out / "p1.nii.gz")
    assert mask.any()
    for format in ("rtstruct", "dicom-seg"):
        written = read_label(out / format / "p1.dcm", read_image(series)).volume
        np.testing.assert_array_equal(model.plan.label_values[written], mask)


def test_translating_in_memory_matches_the_command(retina, translator, tmp_path):
    model, path = scanbridge.load(translator), min(vendor(retina, "Spectralis").glob("*/oct.mhd"))
    choices = ("--domain", "spectralis", "--to", "cirrus", "--out", tmp_path)
    run("translate", translator, path, *choices)
    written = tmp_path / "spectralis_to_cirrus/images"
    volume = model.translate(sitk.ReadImage(str(path)), "cirrus", "spectralis")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(volume).T, read_scan(min(written.glob("*.mhd"))).volume)
    with pytest.raises(scanbridge.UserError, match="Choose one"):
        model.translate(path, domain="spectralis")

    bscan = read_scan(path).volume[..., 1].T
    Image.fromarray(bscan).save(tmp_path / "b.png")
    run("translate", "oct_cirrus_spectralis", tmp_path / "b.png", *choices[:-1], tmp_path / "pictures")
    picture = scanbridge.load("oct_cirrus_spectralis").translate(bscan, domain="spectralis")
    np.testing.assert_array_equal(picture, Image.open(tmp_path / "pictures/spectralis_to_cirrus/images/b.png"))


def test_adapt_returns_a_model_whose_scores_are_the_runs(tmp_path):
    source, target = blob_folder(tmp_path / "a"), blob_folder(tmp_path / "b", ct=True, seed=1)
    model = scanbridge.adapt(source, target, tmp_path / "run", steps=16, overrides={"patch": 32, "rounds": 1})
    assert model.domains == ["a", "b"]
    stored = read(tmp_path / "run/metrics.json")["domains"]["b"]["after"]["summary"]
    assert model.evaluate(target, "train")["summary"]["b"] == stored


def test_a_saved_mask_keeps_a_contradictory_header_and_says_so(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("scanbridge"), "propagate", True)
    image = nib.Nifti1Image(blob_case(np.random.default_rng(0), ct=True)[0], np.eye(4))
    image.set_qform(np.diag([-3, 3, 9, 1]), code=1)  # which also sets pixdim, where the true size may be alone
    nib.save(image, tmp_path / "scan.nii")
    for given in (tmp_path / "scan.nii", nib.load(tmp_path / "scan.nii")):
        nib.save(scanbridge.load("abdomen_mr_to_ct").segment(given, "ct").mask, tmp_path / "mask.nii")
        np.testing.assert_allclose(read_scan(tmp_path / "mask.nii").affine, np.diag([3, 3, 9, 1]))
    assert "contradicts" in caplog.text


def test_a_fine_tuned_model_inherits_the_terms_of_its_start(tmp_path):
    names = ["liver", "right kidney", "left kidney", "spleen"]
    data = blob_folder(tmp_path / "ct", cases=1, spacing=(8, 8, 8), names=names, ct=True)
    model = scanbridge.train(data, tmp_path / "run", start="abdomen_mr_to_ct", steps=1, scored=False)
    card = (model.folder / "docs/README.md").read_text(encoding="utf-8")
    assert ("CHAOS" in card, "non-commercial" in card, "--steps 12000" in card) == (True, True, False)
