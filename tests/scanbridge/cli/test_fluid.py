import numpy as np
import pytest
import SimpleITK as sitk
from helpers import failure, find_inputs, read, run, vendor
from PIL import Image

from scanbridge.data.layouts import find_domains
from scanbridge.data.study import Study
from scanbridge.io.reading import read_scan
from scanbridge.planning.plan import Plan
from scanbridge.sampling.items import source_items
from scanbridge.sampling.translations import items_with_translations


def test_the_phantom_is_raw_retouch(retina):
    domains = find_domains(retina)
    assert [(domain.name, len(domain.cases)) for domain in domains] == [("cirrus", 5), ("spectralis", 5), ("topcon", 5)]
    scans = [read_scan(domain.cases[0].image) for domain in domains]
    assert [scan.volume.dtype for scan in scans] == [np.uint8, np.uint16, np.uint8]
    assert len({scan.volume.shape for scan in scans}) == 3
    fluids = [set(np.unique(read_scan(case.label).volume)) for domain in domains for case in domain.cases]
    assert set.union(*fluids) == {0, 1, 2, 3} != set.intersection(*fluids)
    assert [case.name for case in find_inputs(domains[0].cases[0].image)] == ["TRAIN001"]


@pytest.mark.parametrize("network", ["unet", "deeplabv3plus", "hrnet"])
def test_each_network_segments_on_the_scans_own_grid(retina, tmp_path, network):
    source, scan = vendor(retina, "Spectralis"), vendor(retina, "Cirrus") / "TRAIN001/oct.mhd"
    run("train", "--source", source, "--network", network, "--steps", 2, "--out", tmp_path / "run", "--set", "patch=64")
    plan = Plan.of_bundle(tmp_path / "run/bundle")
    assert (plan.network.name, plan.geometry.dimensions, plan.oct) == (network, 2, True)
    assert not any(label.usual.one_piece for label in plan.labels)
    run("segment", tmp_path / "run", scan, "--out", tmp_path / "masks")
    mask, image = (sitk.ReadImage(str(path)) for path in (tmp_path / "masks/TRAIN001.mhd", scan))
    assert (mask.GetSize(), mask.GetSpacing()) == (image.GetSize(), image.GetSpacing())


def test_mdt_trains_on_the_source_and_its_translations(retina, vgg_file, tmp_path):
    source, targets = vendor(retina, "Spectralis"), [vendor(retina, "Cirrus"), vendor(retina, "Topcon")]
    settings = ("--set", f"vgg={vgg_file}", "patch=32", "reference_batches=2")
    run(
        "adapt", "--method", "mdt", "--source", source, "--target", *targets, "--steps", 8, "--out", tmp_path, *settings
    )
    assert read(tmp_path / "metrics.json")["steps"] == {"translator": 4, "train": 4}

    plan, study = Plan.of_bundle(tmp_path / "bundle"), Study(source, targets)
    assert (plan.bundle, plan.network.name) == ("scanbridge_segmenter", "unet")
    items = items_with_translations(study, plan, tmp_path / "stages/translate/data")
    originals = {item["case"]: item["label"] for item in source_items(study, plan)}
    assert sorted((item["domain"], item["case"]) for item in items) == [
        (domain, case) for domain in ("cirrus", "spectralis", "topcon") for case in sorted(originals)
    ]
    assert all(item["label"] == originals[item["case"]] for item in items)
    assert len({item["image"] for item in items}) == len(items) == 12


def test_pictures_train_and_a_jpeg_gives_png(retina, tmp_path, capsys):
    case = vendor(retina, "Cirrus") / "TRAIN001"
    image, label = (read_scan(case / f"{name}.mhd").volume.T for name in ("oct", "reference"))
    for kind, volume, suffix in (("images", image, "jpg"), ("labels", 50 * label, "png")):
        (tmp_path / "data" / kind).mkdir(parents=True)
        for index, bscan in enumerate(volume):
            Image.fromarray(bscan[:, index:]).save(tmp_path / "data" / kind / f"b{index}.{suffix}")
    run("train", "--source", tmp_path / "data", "--steps", 2, "--out", tmp_path / "run", "--set", "patch=32")
    run("segment", tmp_path / "run", tmp_path / "data/images/b3.jpg", "--out", tmp_path / "masks")
    with Image.open(tmp_path / "masks/b3.png") as mask:
        assert mask.size == (image.shape[2] - 3, image.shape[1])
        assert set(np.unique(mask)) <= {0, 50, 100, 150}

    run("train", "--source", case.parent, "--steps", 1, "--out", tmp_path / "in_mm", "--set", "patch=32")
    command = ("segment", tmp_path / "in_mm", tmp_path / "data/images/b3.jpg", "--out", tmp_path / "more")
    assert "a picture has none" in failure(capsys, *command)


@pytest.mark.slow
def test_the_demo_raises_dice_on_both_unlabelled_vendors(vgg, tmp_path):
    run("demo", "oct", "--out", tmp_path)
    for name in ("cirrus", "topcon"):
        domain = read(tmp_path / "run/metrics.json")["domains"][name]
        before, after = (domain[m]["summary"]["as_segmented"]["mean"]["dice"]["mean"] for m in ("before", "after"))
        assert after > before
