import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import TINY, failure, read, run, save, translator_workflow, vendor, weights
from PIL import Image

from retouch_mdt.network import MDTNet
from scanbridge.data.layouts import find_domains
from scanbridge.data.study import Study
from scanbridge.io.reading import read_scan


@pytest.fixture(scope="module")
def translated(translator, retina, tmp_path_factory):
    out = tmp_path_factory.mktemp("translated")
    run("translate", translator, retina, "--out", out)
    return out


@pytest.mark.parametrize(
    ("source", "target", "case"),
    [("Cirrus", "spectralis", "TRAIN001"), ("Spectralis", "topcon", "TRAIN025"), ("Topcon", "cirrus", "TRAIN049")],
)
def test_retouch_geometry_survives_the_round_trip(retina, translated, source, target, case):
    folder = translated / f"{source.lower()}_to_{target}"
    for kind, name in (("images", "oct"), ("labels", "reference")):
        before = sitk.ReadImage(str(vendor(retina, source) / case / f"{name}.mhd"))
        after = sitk.ReadImage(str(folder / kind / f"{case}.mhd"))
        for field in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection", "GetPixelID"):
            assert getattr(after, field)() == getattr(before, field)()
        old, new = (sitk.GetArrayFromImage(image).ravel() for image in (before, after))
        assert np.array_equal(old, new) == (kind == "labels")
        assert np.corrcoef(old, new)[0, 1] > 0.7


def test_an_origin_and_a_direction_survive(translator, retina, tmp_path):
    before = sitk.ReadImage(str(vendor(retina, "Cirrus") / "TRAIN001/oct.mhd"))
    before.SetOrigin((3, -2, 7))
    before.SetDirection((0, 1, 0, -1, 0, 0, 0, 0, 1))
    sitk.WriteImage(before, str(tmp_path / "scan.mhd"))
    run("translate", translator, tmp_path / "scan.mhd", "--domain", "cirrus", "--out", tmp_path / "out")
    after = sitk.ReadImage(str(tmp_path / "out/cirrus_to_topcon/images/scan.mhd"))
    assert (after.GetOrigin(), after.GetDirection()) == (before.GetOrigin(), before.GetDirection())


def test_each_target_is_made_by_its_own_modules(translator, retina, translated, tmp_path):
    changed = shutil.copytree(translator, tmp_path / "bundle")
    (route,) = (d["route"] for d in read(changed / "plan.json")["domains"] if d["name"] == "topcon")
    state = {name: 2 * w if name.startswith(f"transfers.{route - 1}.") else w for name, w in weights(changed).items()}
    torch.save(state, changed / "models/model.pt")
    run("translate", changed, vendor(retina, "Cirrus") / "TRAIN001", "--out", tmp_path / "out")
    for target in ("spectralis", "topcon"):
        name = f"cirrus_to_{target}/images/TRAIN001.raw"
        assert ((tmp_path / "out" / name).read_bytes() == (translated / name).read_bytes()) == (target != "topcon")


def test_a_translation_takes_on_the_targets_brightness(retina, translated):
    def background(path):
        voxels = read_scan(path).volume
        return np.median(voxels) / np.iinfo(voxels.dtype).max

    real = background(vendor(retina, "Topcon") / "TRAIN049/oct.mhd")
    assert abs(background(vendor(retina, "Spectralis") / "TRAIN025/oct.mhd") - real) > 0.2
    assert background(translated / "spectralis_to_topcon/images/TRAIN025.mhd") == pytest.approx(real, abs=0.05)


def test_translated_folders_are_data_and_follow_their_originals_split(retina, translated):
    folders = sorted(translated.iterdir())
    assert len(folders) == 6
    run("check", *folders)
    assert [s.name for s in find_domains(folders[0])[0].structures] == ["IRF", "SRF", "PED"]

    study = Study([vendor(retina, "Cirrus"), translated / "cirrus_to_topcon"], test_cases=["TRAIN002"])
    real, synthetic = (
        {use: [c.name for c in cases] for use, cases in uses.items()} for uses in study.splits().values()
    )
    assert real == synthetic
    assert real["test"] == ["TRAIN002"]


def test_a_preview_shows_the_scan_above_its_translation(translated):
    preview = np.asarray(Image.open(translated / "spectralis_to_topcon/previews/TRAIN025.png").convert("L"))
    before, after = (np.median(half) for half in np.array_split(preview[40:, 300:], 2))
    assert after > before + 25  # Topcon's background is much brighter


def test_training_on_a_translation_counts_as_training_on_its_original(retina, translated, tmp_path):
    run("train", "--source", translated / "cirrus_to_topcon", "--steps", 1, "--out", tmp_path / "run", *TINY)
    run("evaluate", tmp_path / "run", vendor(retina, "Cirrus"), "--split", "train", "--out", tmp_path / "scores")
    rows = read(tmp_path / "scores/metrics.json")["cases"]
    assert len({row["case"] for row in rows if row["labels_trained_on"]}) == 4


def test_one_encoding_serves_all_targets_and_gives_the_same_result(
    translator, retina, translated, tmp_path, monkeypatch, capsys
):
    calls, encode = [], MDTNet.encode
    monkeypatch.setattr(MDTNet, "encode", lambda self, image: calls.append(1) or encode(self, image))
    scan = vendor(retina, "Cirrus") / "TRAIN003/oct.mhd"
    run("translate", translator, scan, "--out", tmp_path / "all")
    assert "TRAIN003: recognised as cirrus" in capsys.readouterr().out
    assert len(calls) == read_scan(scan).volume.shape[2]
    assert len(list((tmp_path / "all").iterdir())) == 2

    run("translate", translator, scan.parent, "--to", "topcon", "--out", tmp_path / "one")
    (folder,) = (tmp_path / "one").iterdir()
    name = "images/TRAIN003.raw"
    assert (folder / name).read_bytes() == (translated / folder.name / name).read_bytes()


def test_an_oct_volume_in_another_axis_order_gives_the_same_translation(translator, retina, translated, tmp_path):
    scan = read_scan(vendor(retina, "Spectralis") / "TRAIN025/oct.mhd")
    save(tmp_path / "turned.nii", scan.volume.transpose(1, 2, 0), scan.spacing[[1, 2, 0]])
    run("translate", translator, tmp_path / "turned.nii", "--domain", "spectralis", "--out", tmp_path / "out")
    result = nib.load(tmp_path / "out/spectralis_to_cirrus/images/turned.nii")
    assert result.get_data_dtype() == np.uint16
    expected = read_scan(translated / "spectralis_to_cirrus/images/TRAIN025.mhd").volume
    np.testing.assert_allclose(np.asarray(result.dataobj).transpose(2, 0, 1), expected, atol=1)


def test_pictures_of_mixed_sizes_and_depths(retina, vgg_file, tmp_path):
    for name, case in (("Cirrus", "TRAIN001"), ("Spectralis", "TRAIN025")):
        (tmp_path / name).mkdir()
        for index, bscan in enumerate(read_scan(vendor(retina, name) / case / "oct.mhd").volume.T[:4]):
            picture = bscan[: 61 - index, : 79 - 7 * index].copy()
            picture[-6:] = np.iinfo(picture.dtype).max
            image = Image.fromarray(picture)
            image.convert("RGB").save(tmp_path / name / f"b{index}.JPG") if name == "Cirrus" else image.save(
                tmp_path / name / f"b{index}.png"
            )
    folders = [tmp_path / "Cirrus", tmp_path / "Spectralis"]
    translator_workflow(folders, vgg_file, tmp_path / "bundle", steps=4).run()
    assert read(tmp_path / "bundle/plan.json")["geometry"]["unit"] == "pixel"

    run("translate", tmp_path / "bundle", *folders, "--out", tmp_path / "out")
    for direction, mode, white in (("Cirrus_to_Spectralis", "L", 255), ("Spectralis_to_Cirrus", "I;16", 65535)):
        with Image.open(tmp_path / "out" / direction / "images/b2.png") as result:
            assert (result.size, result.mode) == ((65, 59), mode)
            assert np.asarray(result)[-4:].min() > 0.9 * white  # the border stays as it was


def test_the_untrained_network_changes_nothing_at_any_size():
    image = torch.rand(1, 1, 37, 50)
    assert torch.equal(MDTNet(2, channels=[4, 4, 4], growth=[2, 2, 2])(image, 2), image)


def test_mistakes_are_named(translator, adapted, retina, tmp_path, capsys):
    scan, out = vendor(retina, "Cirrus") / "TRAIN001", ("--out", tmp_path)
    assert "Did you mean 'topcon'" in failure(capsys, "translate", translator, scan, "--to", "topcom", *out)
    assert "already" in failure(capsys, "translate", translator, scan, "--to", "cirrus", *out)
    assert "scanbridge translate" in failure(capsys, "segment", translator, scan, *out)
    assert "scanbridge segment" in failure(capsys, "translate", adapted, scan, *out)


def test_evaluate_sets_each_direction_beside_its_baselines(translator, retina, vgg, tmp_path):
    data = (vendor(retina, "Cirrus"), vendor(retina, "Topcon"))
    run("evaluate", translator, *data, "--out", tmp_path, "--set", "most_images=3", "evaluator#judge#lpips#side=32")
    metrics = read(tmp_path / "metrics.json")
    assert "timm/inception_v3.tv_in1k" in metrics["networks"]["inception"]
    assert [(d["source"], d["target"]) for d in metrics["directions"]] == [("cirrus", "topcon"), ("topcon", "cirrus")]
    rows = metrics["directions"][0]["rows"]
    assert list(rows) == ["untranslated", "histogram", "translated", "real"]
    assert rows["real"]["kid"]["value"] < rows["untranslated"]["kid"]["value"]
    row = {measure: figure["value"] for measure, figure in rows["translated"].items()}
    assert row["lpips"] > 0
    assert row["dpd"] == pytest.approx(row["fid"] + 100 * row["lpips"])
    assert (tmp_path / "report.html").read_text().count("<figcaption>Real target") == 6


def test_a_translation_keeps_ignored_voxels_and_merges_a_one_hot_label(translator, retina, tmp_path):
    scan, data = read_scan(vendor(retina, "Cirrus") / "TRAIN001/oct.mhd"), tmp_path / "cirrus"
    rows = np.indices(scan.shape)[1]
    plain = np.select([rows < 10, rows < 20], [3, 5]).astype(np.uint8)
    stored = {"void": np.where(rows > 50, 9, plain), "layers": np.stack([plain == 3, plain == 5], axis=-1)}
    for case, label in stored.items():
        save(data / f"images/{case}.nii.gz", scan.volume, affine=scan.affine)
        save(data / f"labels/{case}.nii.gz", label.astype(np.uint8), affine=scan.affine)
    (data / "dataset.json").write_text('{"labels": {"a": 3, "b": 5, "ignore": 9}}')
    run("translate", translator, data, "--out", tmp_path / "out")
    folder = tmp_path / "out/cirrus_to_topcon"
    assert read(folder / "dataset.json")["labels"] == {"0": "background", "3": "a", "5": "b", "9": "ignore"}
    np.testing.assert_array_equal(read_scan(folder / "labels/void.nii.gz").volume, stored["void"])
    np.testing.assert_array_equal(read_scan(folder / "labels/layers.nii.gz").volume, plain)
