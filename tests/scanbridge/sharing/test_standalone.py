"""A standalone bundle gives our masks. The quick tests run it in this process, and the slow ones without scanbridge."""

import ast
import json
import shutil
import socket
import subprocess
import sys
import time
import venv
from contextlib import suppress
from pathlib import Path

import httpx
import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import ROOT, blob_case, failure, make_plan, read, reoriented, run, save, voxels, with_usual
from monai_alone import call, python_with
from PIL import ExifTags, Image, ImageDraw, ImageFilter

import scanbridge
from scanbridge.common.errors import UserError
from scanbridge.installed import pretrained_bundles
from scanbridge.label.environment import python_with_monai_label
from scanbridge.networks import build_network, load_model
from scanbridge.planning.catalogue import built_in_networks
from scanbridge.planning.plan import Plan
from scanbridge.sharing.bundle_writer import write_bundle

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
ORIENTATIONS = ("LPS", "SAR", "PIL")


@pytest.fixture(autouse=True)
def forget_scripts(monkeypatch):
    """Every bundle's package is called `scripts`."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.split(".")[0] == "scripts"]:
        del sys.modules[name]


def exported(model, folder, *options):
    run("export", model, "--format", "standalone", "--out", folder, *options)
    return folder


def segment(bundle, scans, **ids):
    config, masks = str(bundle / "configs/inference.json"), bundle.with_name(f"{bundle.name}_masks")
    monai.bundle.run(config_file=config, dataset_dir=str(scans), output_dir=str(masks), **ids)
    return masks


def causes(error):
    return f"{error} {causes(error.__cause__)}" if error else ""


def assert_agree(theirs, ours):
    ours = np.asarray(getattr(ours, "dataobj", ours))
    assert theirs.shape == ours.shape
    assert len(np.unique(ours)) > 1
    for value in np.union1d(theirs, ours):
        both, either = np.sum((theirs == value) & (ours == value)), np.sum(theirs == value) + np.sum(ours == value)
        assert 200 * both / either >= 98, value


def assert_gives_our_masks(masks, model, scans, domain):
    opened = scanbridge.load(model)
    for scan in scans.iterdir():
        (mask,) = masks.glob(f"{scan.name.partition('.')[0]}_seg.*")
        if mask.suffix != ".png":
            np.testing.assert_allclose(nib.load(mask).affine, nib.load(scan).affine, atol=1e-3)
        assert_agree(
            np.asarray(Image.open(mask)) if mask.suffix == ".png" else voxels(mask), opened.segment(scan, domain).mask
        )


def in_orientations(files, folder):
    folder.mkdir()
    for number, (file, codes) in enumerate(zip(files, ORIENTATIONS, strict=False)):
        if file.name.endswith(".nii.gz"):
            nib.save(reoriented(nib.load(file), codes), folder / f"scan{number}.nii.gz")
        else:
            shutil.copy(file, folder)
    return folder


def random_model(folder, network="unet", args=None, channels=("grey",), stored=(), locator=False, **geometry):
    """Every route has random weights of its own, and calls about half of a blob case's voxels organ."""
    args = args or built_in_networks()[network]["sizes"]["cpu"]
    plan = make_plan(network, args, **{"patch": [3, 32, 32]} | geometry).with_own_route(1)
    plan = plan.as_cascade() if locator else plan
    domains = [d.model_copy(update={"scaling": dict.fromkeys(channels, d.scalings[0])}) for d in plan.domains]
    labels = [with_usual(plan.labels[0], one_piece=False)]
    changes = {"channels": channels, "stored_channels": stored, "domains": domains, "labels": labels}
    plan = plan.model_copy(update=changes)
    torch.manual_seed(0)
    built, other = build_network(plan), build_network(plan)
    built.dams[0].load_state_dict(other.dams[0].state_dict())
    slabs = torch.nn.functional.interpolate(torch.randn(4, plan.in_channels, 8, 8), scale_factor=8)
    for norm in (module for module in built.modules() if isinstance(module, torch.nn.BatchNorm2d)):
        norm.momentum = 1  # so that a few steps settle its statistics
    optimizer = torch.optim.Adam(built.parameters(), 0.003)
    for route in (0, 1) * 12:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(built(slabs, route), (slabs[:, 0] > 0).long()).backward()
        optimizer.step()
    folder.mkdir()
    write_bundle(folder, plan, built, [])
    return folder


TINY_UNET = {"channels": [4, 8], "strides": [2]}


def blob(seed=0, shape=(40, 36, 12)):
    return blob_case(np.random.default_rng(seed), shape)[0]


@pytest.mark.parametrize(("domain", "options"), [("ct", ()), ("mr", ("--domain", "mr"))])
def test_each_domain_gives_our_masks_with_its_field_and_label_values(heart, adapted, tmp_path, domain, options):
    assert read(adapted / "bundle/plan.json")["geometry"]["field"]
    scans = in_orientations(sorted(heart.glob(f"{domain}_train/*image*")), tmp_path / "scans")
    masks = segment(exported(adapted, tmp_path / "bundle", *options), scans)
    assert_gives_our_masks(masks, adapted, scans, domain)
    assert 500 in voxels(masks / "scan0_seg.nii.gz")


def test_a_cascade_locates_with_one_network_and_segments_with_the_other(tmp_path):
    model = random_model(tmp_path / "model", args=TINY_UNET, locator=True, field=[6, 16, 16])
    scans = save(tmp_path / "scans/wide.nii.gz", blob()).parent
    assert_gives_our_masks(segment(exported(model, tmp_path / "bundle"), scans), model, scans, "b")


def test_b_scans_are_sliced_by_their_voxel_size(tmp_path):
    model = random_model(tmp_path / "model", args=TINY_UNET, dimensions=2, plane=None, spacing=[0.1, 0.005, 0.01])
    save(tmp_path / "scans/usual.nii.gz", blob(), (0.012, 0.004, 0.12))
    save(tmp_path / "scans/other.nii.gz", blob(shape=(12, 40, 36)), (-0.12, 0.004, 0.012))
    save(tmp_path / "scans/single.nii.gz", blob()[..., 5], (0.012, 0.004, 1))
    scans = tmp_path / "scans"
    assert_gives_our_masks(segment(exported(model, tmp_path / "bundle"), scans), model, scans, "b")


def test_channels_come_from_several_files_or_one(tmp_path):
    model = random_model(tmp_path / "model", args=TINY_UNET, channels=("t2", "t1"), stored=("t1", "flair", "t2"))
    channels = [blob(0), blob(1)[::-1], blob(2)[:, ::-1, ::-1] ** 2]
    files = [save(tmp_path / f"scans/split_000{number}.nii.gz", each) for number, each in enumerate(channels)]
    save(tmp_path / "scans/whole.nii.gz", np.stack(channels, axis=-1))
    save(tmp_path / "scans/used.nii.gz", np.stack([channels[2], channels[0]], axis=-1)[:, :, :, None])
    masks = segment(exported(model, tmp_path / "bundle"), tmp_path / "scans")
    for name in ("split_0000", "whole", "used"):
        assert_agree(voxels(masks / f"{name}_seg.nii.gz"), scanbridge.load(model).segment(files, "b").mask)


@pytest.mark.parametrize("colours", [("red", "green", "blue"), ()], ids=["colour", "grey"])
def test_pictures_of_any_kind_and_on_their_side(tmp_path, colours):
    grid = {"dimensions": 2, "plane": None, "unit": "pixel", "patch": [1, 32, 32], "picture_side": 70}
    model = random_model(tmp_path / "model", args=TINY_UNET, channels=colours or ("grey",), stored=colours, **grid)
    picture, scans = Image.new("RGB", (90, 70), (170, 80, 40)), tmp_path / "scans"
    ImageDraw.Draw(picture).ellipse((10, 5, 50, 45), (60, 120, 30))
    ImageDraw.Draw(picture).rectangle((60, 30, 85, 65), (220, 20, 90))
    picture, sideways = picture.filter(ImageFilter.GaussianBlur(2)), Image.Exif()
    sideways[ExifTags.Base.Orientation] = 6
    scans.mkdir()
    picture.save(scans / "sideways.JPG", exif=sideways)
    picture.quantize(64).save(scans / "palette.png")
    picture.convert("RGBA").save(scans / "alpha.tif")
    if not colours:
        Image.fromarray(np.asarray(picture.convert("L")).astype(np.uint16) * 200).save(scans / "deep.png")
    assert_gives_our_masks(segment(exported(model, tmp_path / "bundle"), scans), model, scans, "b")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "is no scan, and holds none"),
        ({"a.nii.gz": blob() + 1024}, "no CT in Hounsfield units"),
        ({"a.nii.gz": np.stack([blob() - 200] * 2, axis=-1)}, "has 2 channels or time points"),
        ({"a.nii": blob(), "a.nii.gz": blob()}, "another scan has the same name"),
    ],
)
def test_scans_that_would_get_no_mask_or_a_wrong_one_are_refused(tmp_path, files, cause):
    for name, array in files.items():
        save(tmp_path / "scans" / name, array)
    with pytest.raises(RuntimeError) as raised:
        segment(exported("abdomen_mr_to_ct", tmp_path / "bundle"), tmp_path / "scans")
    assert cause in causes(raised.value)


def test_a_misspelt_dataset_dir_is_an_error(tmp_path):
    config = str(exported("heart", tmp_path / "bundle") / "configs/inference.json")
    with pytest.raises(RuntimeError) as raised:
        monai.bundle.run(config_file=config, datset_dir=str(tmp_path))
    assert "no scans to work on" in causes(raised.value)


def test_a_ct_without_negative_values_can_be_vouched_for(tmp_path):
    scan = save(tmp_path / "cropped.nii.gz", blob(), (4, 4, 4))
    masks = segment(exported("abdomen_mr_to_ct", tmp_path / "bundle"), scan, check_units=False)
    assert voxels(masks / "cropped_seg.nii.gz").shape == blob().shape


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("abdomen --format standalone", "these differ: mr, ct. Choose one with --domain"),
        ("heart --format standalone --domain cin", "Did you mean 'cine'"),
        ("heart --domain cine", "--domain goes with --format standalone"),
        ("oct_cirrus_spectralis --format standalone", "cannot hold a translator"),
    ],
)
def test_what_cannot_be_exported_is_refused(tmp_path, capsys, arguments, cause):
    assert cause in failure(capsys, "export", *arguments.split(), "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_ones_own_network_is_refused(tmp_path, capsys):
    bundle = shutil.copytree(pretrained_bundles()["heart"], tmp_path / "own")
    (bundle / "plan.json").write_text(json.dumps(read(bundle / "plan.json") | {"network": {"name": "mine.make"}}))
    message = failure(capsys, "export", bundle, "--format", "standalone", "--trust", "--out", tmp_path / "out")
    assert "'mine.make', which is not built in" in message


@pytest.mark.parametrize("form", ["standalone", "onnx"])
def test_a_3d_network_is_refused(tmp_path, capsys, form):
    bundle = shutil.copytree(pretrained_bundles()["heart"], tmp_path / "3d")
    plan = read(bundle / "plan.json")
    (bundle / "plan.json").write_text(json.dumps(plan | {"geometry": plan["geometry"] | {"slab": False}}))
    assert "cannot hold a 3D network" in failure(capsys, "export", bundle, "--format", form, "--out", tmp_path / "out")


@pytest.mark.parametrize(("ids", "side"), [({}, 45), ({"picture_side": 0}, 200)])
def test_a_picture_of_an_unusual_size_is_rescaled_unless_told(tmp_path, ids, side):
    grid = {"dimensions": 2, "plane": None, "unit": "pixel", "patch": [1, 32, 32], "picture_side": 39}
    bundle = exported(random_model(tmp_path / "model", args=TINY_UNET, **grid), tmp_path / "bundle")
    Image.fromarray(blob(shape=(200, 200, 4))[..., 2].astype(np.uint8)).save(tmp_path / "large.png")
    sys.path.append(str(bundle))
    config = str(bundle / "configs/inference.json")
    workflow = monai.bundle.create_workflow(config_file=config, workflow_type="infer", **ids)
    assert workflow.preprocessing({"image": str(tmp_path / "large.png")})["image"].shape == (1, 1, side, side)


def test_names_stay_text(tmp_path):
    model, marker = random_model(tmp_path / "model", args=TINY_UNET), tmp_path / "marker"
    code, plan = f"$open({str(marker)!r}, 'w').close()", read(model / "plan.json")
    plan["labels"][0]["name"], plan["domains"][1]["name"] = code, "@network"
    (model / "plan.json").write_text(json.dumps(plan))
    bundle = exported(model, tmp_path / "bundle")
    monai.bundle.ConfigParser({"meta": read(bundle / "configs/metadata.json")}).get_parsed_content("meta")
    masks = segment(bundle, save(tmp_path / "scans/$6*7.nii.gz", blob()).parent)
    assert [mask.name for mask in masks.iterdir()] == ["$6*7_seg.nii.gz"]
    assert "marker" not in (bundle / "configs/inference.json").read_text()
    assert not marker.exists()


def test_it_is_what_the_zoo_asks_for_and_keeps_its_licence_and_its_own_scores(tmp_path):
    scanbridge.load("abdomen").export(tmp_path / "liver.zip", "standalone", domain="mr")
    monai.bundle.download("liver", url=(tmp_path / "liver.zip").as_uri(), bundle_dir=tmp_path / "zoo", progress=False)
    bundle = tmp_path / "zoo/liver"
    config, meta = (str(bundle / f"configs/{name}.json") for name in ("inference", "metadata"))
    sys.path.append(str(bundle))
    monai.bundle.verify_net_in_out("network_def", meta, config, n=4, bundle_root=str(bundle))
    assert monai.bundle.create_workflow(config_file=config, workflow_type="infer").check_properties() == []
    loaded = monai.bundle.load("liver", bundle_dir=tmp_path / "zoo", workflow_type="inference", device="cpu").eval()
    slabs = torch.rand(1, 3, 32, 48)
    torch.testing.assert_close(loaded(slabs), load_model(pretrained_bundles()["abdomen"])(slabs), atol=1e-4, rtol=0)

    metadata, whole = read(Path(meta)), read(pretrained_bundles()["abdomen"] / "configs/metadata.json")
    assert metadata["version"] in metadata["changelog"]
    assert "scanbridge" not in metadata["required_packages_version"]
    assert metadata["eval_metrics"] == {"Dice on mr": whole["eval_metrics"]["Dice on mr"]}
    assert metadata["weights_licence"] == "CC BY-NC-SA 4.0"
    for file in ("LICENSE", "docs/README.md", "docs/data_license.txt"):
        assert "for non-commercial use only" in (bundle / file).read_text(encoding="utf-8")


def test_its_metadata_follows_the_schema(real_data, tmp_path):
    metadata = exported("heart", tmp_path / "bundle") / "configs/metadata.json"
    monai.bundle.verify_metadata(str(metadata), str(real_data / "meta_schema_20240725.json"))
    assert len(read(metadata)["eval_metrics"]) == 2  # its two domains are treated alike, so it serves both


def test_the_files_that_it_copies_import_nothing_of_ours():
    for file in [
        *(ROOT / "scanbridge/portable").glob("*.py"),
        ROOT / "mmwhs_pnp/stages.py",
        ROOT / "mmwhs_pnp/layers.py",
    ]:
        nodes = [
            node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        assert not [node for node in nodes if any(name in ast.unparse(node) for name in ("scanbridge", "mmwhs_pnp"))], (
            file
        )


def scripted(bundle, **options):
    sys.path.append(str(bundle))
    monai.bundle.ckpt_export(config_file=str(bundle / "configs/inference.json"), bundle_root=str(bundle), **options)
    return torch.jit.load(bundle / "models/model.ts")


@pytest.mark.parametrize("use_trace", [False, True])
def test_ckpt_export_gives_the_domains_route_or_refuses(tmp_path, use_trace):
    network, slabs = load_model(pretrained_bundles()["abdomen_mr_to_ct"]), torch.rand(2, 3, 32, 48)
    assert (network(slabs, 1) - network(slabs, 0)).abs().max() > 0.1
    compiled = scripted(exported("abdomen_mr_to_ct", tmp_path / "standalone"), use_trace=use_trace)
    torch.testing.assert_close(compiled(slabs), network(slabs, 1), atol=1e-3, rtol=0)

    run("export", "abdomen_mr_to_ct", "--out", tmp_path / "whole")
    with pytest.raises(UserError, match="--format standalone"):
        scripted(tmp_path / "whole", use_trace=use_trace)


def test_a_model_with_one_route_can_be_traced_as_it_is(tmp_path):
    run("export", "heart", "--out", tmp_path)
    slabs = torch.rand(2, 3, 32, 48)
    torch.testing.assert_close(
        scripted(tmp_path, use_trace=True)(slabs), load_model(tmp_path)(slabs), atol=1e-3, rtol=0
    )


def without_scanbridge(bundle, scans):
    """Its masks, and its network as TorchScript, from an environment with just the packages that its metadata lists."""
    python = python_with(read(bundle / "configs/metadata.json")["required_packages_version"], bundle.with_name("env"))
    for package in ("scanbridge", "mmwhs_pnp", "retouch_mdt", "SimpleITK"):
        assert "ModuleNotFoundError" in call(python, "-c", f"import {package}", cwd=bundle)[1]
    config = ("--config_file", bundle / "configs/inference.json")
    for folder, command in (
        (bundle.parent, ("run", *config, "--dataset_dir", scans, "--output_dir", "masks")),
        (bundle, ("ckpt_export", *config)),
    ):
        status, output = call(python, "-m", "monai.bundle", *command, cwd=folder)
        assert status == 0, output
    return bundle.with_name("masks"), torch.jit.load(bundle / "models/model.ts")


@pytest.mark.slow
@pytest.mark.parametrize("network", [name for name, entry in built_in_networks().items() if "translates" not in entry])
def test_each_built_in_network_runs_and_compiles_without_scanbridge(tmp_path, network):
    model, scans = random_model(tmp_path / "model", network), save(tmp_path / "scans/blob.nii.gz", blob()).parent
    masks, compiled = without_scanbridge(exported(model, tmp_path / "bundle"), scans)
    assert_gives_our_masks(masks, model, scans, "b")
    slabs = torch.rand(3, 3, 32, 96)
    torch.testing.assert_close(compiled(slabs), load_model(model)(slabs, 1), atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "folder"),
    [
        ("abdomen", "abdomen/ct"),
        ("abdomen_ct_to_mr", "abdomen/mr"),
        ("heart", "heart/lge"),
        ("fundus_vessels", "fundus/chase"),
    ],
)
def test_real_scans_get_our_masks_without_scanbridge(real_data, tmp_path, model, folder):
    scans, domain = (
        in_orientations(sorted((real_data / folder / "imagesTs").iterdir()), tmp_path / "scans"),
        Path(folder).name,
    )
    masks, _ = without_scanbridge(exported(model, tmp_path / "bundle", "--domain", domain), scans)
    assert_gives_our_masks(masks, model, scans, domain)


@pytest.mark.slow
def test_monai_label_gives_a_picture_its_mask(real_data, tmp_path):
    exported("fundus_vessels", tmp_path / "bundle")
    picture = min((real_data / "fundus/hrf/imagesTs").iterdir())
    request = {"image": str(picture), "result_extension": ".png", "result_dtype": "uint8"}
    script = "import shutil; from monailabel.tasks.infer.bundle import BundleInferTask as Task; "
    script += f"shutil.copy(Task('bundle', {{}})({request})[0], 'served.png')"
    status, output = call(python_with_monai_label(), "-c", script, cwd=tmp_path)
    assert status == 0, output
    ours = scanbridge.load("fundus_vessels").segment(picture).mask
    assert_agree(np.asarray(Image.open(tmp_path / "served.png")), ours)


def python_with_label_alone(folder):
    """It has the folders of MONAI Label's environment, but not the `.pth` files by which a checkout is found."""
    with_ours = python_with_monai_label()
    paths = json.loads(call(with_ours, "-c", "import json, sys; print(json.dumps(sys.path))", cwd=folder.parent)[1])
    venv.create(folder, symlinks=True)
    (min(folder.glob("lib/*/site-packages")) / "label.pth").write_text(
        "\n".join(p for p in paths if p.endswith("-packages"))
    )
    assert "ModuleNotFoundError" in call(folder / "bin/python", "-c", "import scanbridge", cwd=folder)[1]
    return folder / "bin/python", with_ours.parents[1] / "monailabel/sample-apps/monaibundle"


@pytest.mark.slow
def test_stock_monai_label_serves_it(heart, adapted, tmp_path):
    python, stock_app = python_with_label_alone(tmp_path / "env")
    app = shutil.copytree(stock_app, tmp_path / "app")
    exported(adapted, app / "model/heart", "--domain", "mr")
    studies = in_orientations(sorted(heart.glob("mr_train/*image*")), tmp_path / "studies")
    scans, values = sorted(studies.iterdir()), Plan.of_bundle(adapted / "bundle").label_values
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = f"-m monailabel.main start_server --app app --studies studies --host 127.0.0.1 --port {port}"
    command += " --conf models heart --conf zoo_source local --conf sam2 false"
    with (tmp_path / "log").open("w") as log:
        server = subprocess.Popen([python, *command.split()], cwd=tmp_path, stdout=log, stderr=log)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client:
            info = None
            while info is None:
                assert server.poll() is None, (tmp_path / "log").read_text()
                time.sleep(0.2)
                with suppress(httpx.ConnectError):
                    info = client.get("/info/").json()
            assert info["models"]["heart"]["labels"]["ascending aorta"] == 4
            for scan in scans:
                params = {"params": json.dumps({"result_extension": ".nii.gz", "result_dtype": "uint8"})}
                answer = client.post(f"/infer/heart?image={scan.name.partition('.')[0]}&output=image", data=params)
                assert answer.is_success, (tmp_path / "log").read_text()
                (served := tmp_path / "served.nii.gz").write_bytes(answer.content)
                np.testing.assert_allclose(nib.load(served).affine, nib.load(scan).affine, atol=1e-3)
                assert_agree(values[voxels(served)], scanbridge.load(adapted).segment(scan, "mr").mask)
    finally:
        server.kill()
        server.wait()
