"""Several channels, from the files to the mask."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import TINY, blob_case, failure, find_inputs, make_plan, read, run, save, voxels
from monai.data import MetaTensor
from PIL import Image

import scanbridge
from scanbridge.common.errors import UserError
from scanbridge.data.items import image_item
from scanbridge.data.layouts import find_domains
from scanbridge.data.study import Study
from scanbridge.inference.inferer import SlabInferer
from scanbridge.inference.memory import as_source
from scanbridge.io.channels import ChannelChoice
from scanbridge.io.formats import content_digest
from scanbridge.io.reading import read_image, read_label
from scanbridge.io.scan import COLOURS, Scan
from scanbridge.io.writing import write_like
from scanbridge.planning.planner import Planner
from scanbridge.portable.slabs import stacked
from scanbridge.prediction import Probabilities
from scanbridge.runs.workflow import Workflow
from scanbridge.training.pseudo_labels import Guess, brightness_ranges, pseudo_label
from scanbridge.transforms import RandAppearanced

FIRST, SECOND = np.random.default_rng(0).uniform(1, 9, (2, 6, 5, 4)).astype(np.float32)
PHOTO = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)


def declare(folder, names):
    (folder / "dataset.json").write_text(json.dumps({"channel_names": dict(enumerate(names))}))


def nnunet(folder, names=("t2", "flair"), cases=3, seed=0):
    """Only the channel `flair` shows the structures. One called `ct` is in Hounsfield units."""
    random = np.random.default_rng(seed)
    for case in range(cases):
        image, label = blob_case(random)
        save(folder / f"labelsTr/c{case}.nii.gz", label)
        for number, name in enumerate(names):
            noise = random.uniform(0, 200, image.shape).astype(np.float32)
            channel = {"flair": image, "ct": image - 110}.get(name, noise)
            save(folder / f"imagesTr/c{case}_{number:04}.nii.gz", channel)
    declare(folder, names)
    return folder


def photographs(folder, mode="RGB"):
    label = np.zeros(PHOTO.shape[:2], np.uint8)
    label[10:30, 10:30] = 1
    for kind, picture in (("images", Image.fromarray(PHOTO).convert(mode)), ("labels", Image.fromarray(label))):
        (folder / kind).mkdir(parents=True)
        picture.save(folder / kind / "a.png")
    return folder


def planned(source, target=None, **options):
    return Planner(Study(source, target), "scanbridge_segmenter", "unet", "cpu", 32, **options).make()


def test_channel_files_are_one_case_however_they_are_given(tmp_path):
    images = nnunet(tmp_path) / "imagesTr"
    for given in (tmp_path, images, sorted(images.iterdir(), reverse=True)):
        case = min(find_inputs(given), key=lambda case: case.name)
        assert (case.name, case.channels) == ("c0", ("t2", "flair"))
        assert case.images == (images / "c0_0000.nii.gz", images / "c0_0001.nii.gz")
    (tmp_path / "dataset.json").unlink()
    (domain,) = find_domains(tmp_path)
    assert [(len(case.images), case.label.name) for case in domain.cases] == [(2, f"c{n}.nii.gz") for n in range(3)]
    assert not domain.stray_labels


def test_numbered_cases_are_not_taken_for_channels(tmp_path):
    for number in range(3):
        save(tmp_path / f"amos_{number:04}.nii", FIRST)
    assert [len(find_inputs(tmp_path, most_files)) for most_files in (1, 2, 3)] == [3, 3, 1]


def test_a_missing_or_misaligned_channel_is_named(tmp_path):
    second = nnunet(tmp_path) / "imagesTr/c0_0001.nii.gz"
    image = nib.load(second)
    expected = image.get_fdata()
    nib.save(image.as_reoriented([[1, -1], [0, 1], [2, 1]]), second)
    np.testing.assert_array_equal(find_inputs(tmp_path)[0].read(None).voxels[1], expected)
    save(second, expected, affine=nib.affines.from_matvec(np.eye(3), [3, 0, 0]))
    with pytest.raises(UserError, match=r"c0_0001.nii.gz: lies elsewhere than .* c0_0000"):
        find_inputs(tmp_path)[0].read(None)
    second.unlink()
    with pytest.raises(UserError, match="lacks c0_0001, and each case needs the channels t2, flair"):
        find_domains(tmp_path)


def test_a_fourth_axis_is_channels_only_where_that_is_declared(tmp_path):
    both = np.stack([FIRST, SECOND], axis=-1)
    plain = save(tmp_path / "imagesTr/a.nii", both)
    with pytest.raises(UserError, match="2 time points"):
        find_inputs(plain)[0].read(None)
    vectors = [save(tmp_path / "b.nii", both[:, :, :, None]), tmp_path / "c.nrrd"]
    sitk.WriteImage(sitk.GetImageFromArray(both.transpose(2, 1, 0, 3), isVector=True), vectors[1])
    series = tmp_path / "imagesTr/d.mha"
    sitk.WriteImage(sitk.GetImageFromArray(both.T, isVector=False), series)
    declare(tmp_path, ["t2", "flair"])
    for path in (plain, series, *vectors):
        scan = find_inputs(path)[0].read(None)
        np.testing.assert_array_equal(scan.voxels, [FIRST, SECOND])
        mask = tmp_path / f"mask{path.suffix}"
        write_like(Scan.of_volume((FIRST > 5).astype(np.uint8), scan.affine), path, mask)
        np.testing.assert_array_equal(read_label(mask, scan).volume, FIRST > 5)


def test_a_picture_has_three_channels_only_if_it_has_colour(tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "photo.png")
    grey = np.asarray(Image.fromarray(PHOTO).convert("L"))
    np.testing.assert_array_equal(read_image(tmp_path / "photo.png", choice=None).voxels[..., 0].T, PHOTO)
    for source in (tmp_path / "photo.png", as_source(PHOTO)):
        np.testing.assert_array_equal(read_image(source).volume[..., 0].T, grey)
    marked = np.dstack([grey // 2, grey // 2 + 2, grey // 2])
    marked[:4, :4] = 255, 0, 0
    Image.fromarray(marked).save(tmp_path / "oct.png")
    assert len(read_image(tmp_path / "oct.png", choice=None).voxels) == 1
    Image.fromarray(grey).save(tmp_path / "grey.png")
    with pytest.raises(UserError, match=r"has one channel, and the model takes 3 channels \(red, green, blue\)"):
        read_image(tmp_path / "grey.png", choice=ChannelChoice(COLOURS, COLOURS))


@pytest.mark.parametrize(
    ("used", "names", "positions"),
    [
        (("flair", "t1"), ("T1", "T2", "FLAIR"), [2, 0]),
        (("flair", "t1"), ("0", "1", "2"), [2, 0]),
        (("flair", "t1"), ("0", "1"), [0, 1]),
        (("flair", "t1"), ("t1", "flair"), [1, 0]),
        (("flair", "t1"), ("t1", "t2"), None),
        (("1",), ("ct", "pet"), [1]),
        (("flair",), ("0",), [0]),
        (("flair",), ("flair",), [0]),
        (("flair",), ("t1",), None),
    ],
)
def test_channels_are_found_by_name_or_by_number(used, names, positions):
    assert ChannelChoice(used, ("t1", "t2", "flair")).positions(names) == positions


def test_identity_covers_every_file_in_its_order(tmp_path):
    a, b = save(tmp_path / "a.nii", FIRST), save(tmp_path / "b.nii", SECOND)
    assert len({content_digest(*files) for files in ([a], [a, a], [a, b], [b, a])}) == 4


def test_each_channel_has_its_own_scaling(tmp_path):
    folder = nnunet(tmp_path / "a", ("pet", "ct"))
    (tmp_path / "part.json").write_text(json.dumps({"domains": [{"name": "a", "window": [-100, 100]}]}))
    plan = planned(folder, overrides=tmp_path / "part.json")
    assert [(s.hounsfield, s.window) for s in plan.domains[0].scalings] == [(False, None), (True, (-100, 100))]
    case = find_domains(folder)[0].cases[0]
    steps = Workflow("scanbridge_segmenter", ["train"], plan=plan)["preprocessing"]
    pet, ct = steps(image_item(case, "a"), end=4)["image"].numpy()
    np.testing.assert_allclose([pet.mean(), pet.std()], [0, 1], atol=0.1)  # the darkest voxels are no tissue
    expected = voxels(case.images[1]).clip(-100, 100) / 50 + 1
    np.testing.assert_allclose(np.sort(ct, axis=None), np.sort(expected, axis=None), atol=1e-5)


def test_domains_whose_channels_differ_are_offered_a_choice(tmp_path):
    source, target = nnunet(tmp_path / "a"), nnunet(tmp_path / "b", ("flair", "t1"), seed=1)
    with pytest.raises(UserError, match=r"b has 2 channels \(flair, t1\).*--channels flair\."):
        planned(source, target)
    with pytest.raises(UserError, match="--channels t2: a has 2 channels"):
        planned(source, target, channels="t2")
    assert planned(source, target, channels=["FLAIR"]).channels == ("flair",)
    assert planned(source, target, channels=[0, 1]).in_channels == 6
    colour, grey = photographs(tmp_path / "colour"), photographs(tmp_path / "grey", "L")
    assert planned(colour).channels == COLOURS
    assert planned(colour, grey).channels == planned(grey, colour).channels == ("grey",)
    assert planned(colour, channels=["grey"]).domains[0].appearance == planned(grey).domains[0].appearance


def test_a_translator_says_that_it_takes_one_channel(tmp_path, capsys):
    folders = ("--source", nnunet(tmp_path / "a"), "--target", nnunet(tmp_path / "b", seed=1), "--method", "histogram")
    assert "A translator takes one channel" in failure(capsys, "train-translator", *folders, "--out", tmp_path / "run")


def test_training_and_inference_stack_channels_alike():
    volume = 10 * torch.arange(2.0).view(2, 1, 1, 1) + torch.arange(3.0).view(3, 1, 1).expand(3, 16, 16)
    seen = []
    SlabInferer(make_plan()).segment(volume, lambda slabs, route: seen.append(slabs) or slabs[:, :2], 0)
    assert seen[0][1, :, 0, 0].tolist() == stacked(volume[None])[0, :, 0, 0].tolist() == [0, 1, 2, 10, 11, 12]


def test_each_channel_gets_a_look_of_its_own():
    image = torch.rand(4, 1, 3, 16, 16).expand(4, 2, 3, 16, 16)
    batch = {"image": image, "label": torch.zeros(4, 3, 16, 16, dtype=torch.long)}
    result = RandAppearanced(share=1, curves=1).set_random_state(0)(batch)["image"]
    assert (result[:, 0] - result[:, 1]).abs().mean() > 0.03
    torch.testing.assert_close(result.mean((2, 3, 4)), image.mean((2, 3, 4)))


def test_a_pseudo_label_is_corrected_by_the_channel_that_shows_the_structure():
    truth = np.zeros((4, 40, 40), bool)
    truth[:, 10:26, 10:26] = True
    image = np.random.default_rng(0).normal(0, 0.1, (2, *truth.shape)) + np.stack([0 * truth, truth])
    guessed = np.roll(truth, 2, axis=2)
    guess = Guess(
        image,
        guessed.astype(np.uint8),
        Probabilities.of(torch.tensor(np.stack([0.95 - 0.9 * guessed, 0.05 + 0.9 * guessed]))),
    )
    label = pseudo_label(guess, make_plan().labels, brightness_ranges([guess], 1), network_weight=0.25, margin=0)
    assert not (label[~truth] == 1).any()
    assert (label[truth] == 1).mean() > 0.9


def test_two_channels_train_and_give_one_mask_by_every_way_in(tmp_path, capsys):
    data, out = nnunet(tmp_path / "data"), tmp_path / "run"
    training = ("train", "--source", data, "--out", out, "--steps", 100, *TINY)
    run(*training)
    assert "--channels unset" in failure(capsys, *training, "--channels", "t2")
    inputs = read(out / "bundle/configs/metadata.json")["network_data_format"]["inputs"]["image"]
    assert (inputs["num_channels"], inputs["channel_def"]["3"]) == (6, "flair, slice -1")

    scans = shutil.copytree(nnunet(tmp_path / "new", cases=1, seed=5) / "imagesTr", tmp_path / "scans")
    run("segment", out, scans, "--out", tmp_path / "masks")
    mask, files = voxels(tmp_path / "masks/c0.nii.gz"), sorted(scans.iterdir())
    model, both = scanbridge.load(out), np.stack([voxels(file) for file in files])
    truth = voxels(tmp_path / "new/labelsTr/c0.nii.gz")
    right, swapped = (
        np.mean(each[truth > 0] == truth[truth > 0]) for each in (mask, model.segment(files[::-1]).mask.get_fdata())
    )
    assert right > 0.8 > 0.5 > swapped
    np.testing.assert_array_equal(model.segment(files).mask.dataobj, mask)
    np.testing.assert_array_equal(model.segment(list(both), affine=np.eye(4)).mask, mask)
    np.testing.assert_array_equal(model.segment(MetaTensor(both)).mask, mask[None])
    with pytest.raises(UserError, match=r"has one channel, and the model takes 2 channels \(t2, flair\)"):
        model.segment(files[0])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bridge", "pnp", "dann", "adabn"])
def test_two_channels_are_adapted_fine_tuned_and_exported(tmp_path, method):
    source, target = nnunet(tmp_path / "a"), nnunet(tmp_path / "b", ("flair", "t2"), seed=1)
    run(
        "adapt",
        "--method",
        method,
        "--source",
        source,
        "--target",
        target,
        "--out",
        tmp_path / "run",
        "--steps",
        24,
        *TINY,
    )
    if method == "bridge":
        run("train", "--from", tmp_path / "run", "--source", target, "--out", tmp_path / "tuned", "--steps", 4)
        run("export", tmp_path / "tuned", "--format", "onnx", "--out", tmp_path / "exported")
        assert (tmp_path / "exported/onnx/b.onnx").is_file()
    scores = scanbridge.load(tmp_path / "run").evaluate(target, split="all")
    assert {row["case"] for row in scores["cases"]} == {"c0", "c1", "c2"}


@pytest.mark.slow
def test_a_translator_learns_the_channel_that_is_picked(tmp_path):
    folders = ("--source", nnunet(tmp_path / "a"), "--target", nnunet(tmp_path / "b", seed=1), "--method", "histogram")
    run("adapt", *folders, "--channels", "flair", "--out", tmp_path / "run", "--steps", 8, *TINY)
    translated = voxels(tmp_path / "run/stages/translate/data/a_to_b/images/c0.nii.gz")
    channels = [voxels(tmp_path / f"a/imagesTr/c0_000{number}.nii.gz").ravel() for number in (0, 1)]
    with_t2, with_flair = np.corrcoef(translated.ravel(), channels)[0, 1:]
    assert abs(with_t2) < 0.1
    assert with_flair > 0.5
