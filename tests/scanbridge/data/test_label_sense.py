"""Labels that are well formed and make no sense are named, and labels that only resemble them are not."""

import json
import shutil

import numpy as np
import pytest
from helpers import failure, run, save
from PIL import Image
from scipy import ndimage

from scanbridge.data.checking.check import check_folders, check_study
from scanbridge.data.checking.sense import read_nonsense
from scanbridge.data.dataset import Structure
from scanbridge.data.labels.labelling import Labelling, labelling_of
from scanbridge.data.layouts import find_domains
from scanbridge.data.study import Study

SHAPE = (48, 48, 40)
GRID = np.indices(SHAPE)
ORGANS = {"spleen": 1, "kidney": 2, "liver": 3}


def ball(centre, radius):
    return np.linalg.norm(GRID - np.reshape(centre, (3, 1, 1, 1)), axis=0) <= radius


def body(random):
    places = [((39, 12, 12), 6), ((36, 36, 26), 7), ((15, 20, 18), 13)]
    masks = [ball(centre + random.uniform(-1, 1, 3), radius * random.uniform(0.95, 1.05)) for centre, radius in places]
    return np.select(masks, [1, 2, 3]).astype(np.uint8)


def folder_of(folder, change=lambda label, number: label, table=ORGANS, anatomy=body, cases=5):
    random = np.random.default_rng(0)
    for number in range(cases):
        label = anatomy(random)
        save(folder / f"images/c{number}.nii", (random.normal(100, 10, SHAPE) + 40.0 * label).astype(np.float32))
        save(folder / f"labels/c{number}.nii", change(label, number).astype(np.uint8))
    (folder / "dataset.json").write_text(json.dumps({"labels": table}))
    return folder


def in_two(change):
    return lambda label, number: change(label) if number in (1, 3) else label


def warnings_of(folder):
    findings = check_folders(find_domains(folder))
    assert not findings.problems
    return findings.warnings


def every(step, axis=2):
    return GRID[axis] % step == 0


def interpolated(label):
    return np.rint(ndimage.shift(label.astype(float), 0.4, order=1))


FAULTS = {
    "every fifth slice": (lambda label: label * every(5), "labels skip slices, in c1, c3."),
    "every other coronal slice": (lambda label: label * every(2, 1), "labels skip slices, in c1, c3."),
    "a forgotten slice": (lambda label: label * (GRID[2] != 17), "labels skip slices, in c1, c3."),
    "one organ on every fourth": (lambda label: label * ((label != 3) | every(4)), "slices of 'liver', in c1, c3."),
    "one slice": (lambda label: label * (GRID[2] == 17), "skip slices of 'liver', in c1, c3."),
    "three planes": (lambda label: label * (GRID == 17).any(axis=0), "skip slices of 'liver', in c1, c3."),
    "no liver": (lambda label: label * (label != 3), "'liver' is not drawn in c1, c3,"),
    "nothing": (lambda label: 0 * label, "'kidney' is not drawn in c1, c3,"),
    "interpolated": (interpolated, "look interpolated, in c1, c3:"),
    "mirrored": (
        lambda label: label[::-1],
        "in c1, c3. They follow the images' edges much better once mirrored along x.",
    ),
    "slices reversed": (lambda label: label[..., ::-1], "once mirrored along z."),
    "transposed": (lambda label: label.swapaxes(0, 1), "once transposed to the axis order y, x, z."),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_check_names_the_cases(tmp_path, fault):
    change, expected = FAULTS[fault]
    assert expected in "\n".join(warnings_of(folder_of(tmp_path, in_two(change))))


def with_lesion(random):
    """In some cases, of any size, and anywhere."""
    lesion = ball(random.uniform(8, 32, 3), random.uniform(1.5, 7)) & (random.random() < 0.6)
    return np.where(lesion, 4, body(random))


def with_wall(random):
    return ball((20, 22, 18), 12).astype(np.uint8) + ball((20, 22, 18), 11)


def beads(random):
    """One above the other, with blank slices between."""
    return sum(ball((20, 22, z), 4.5) for z in (6, 18, 30)).astype(np.uint8)


@pytest.mark.parametrize(
    ("anatomy", "table"),
    [
        (body, ORGANS),
        (with_lesion, ORGANS | {"lesion": 4}),
        (with_wall, {"wall": 1, "cavity": 2}),
        (beads, {"nodes": 1}),
    ],
)
def test_sound_labels_get_no_warning(tmp_path, anatomy, table):
    assert warnings_of(folder_of(tmp_path, table=table, anatomy=anatomy, cases=10)) == []


def test_an_organ_outside_the_scan_or_in_an_ignored_part_is_not_missed(tmp_path):
    folder_of(tmp_path, in_two(lambda label: np.where(GRID[0] > 28, 9, label)), ORGANS | {"ignore": 9})
    label = body(np.random.default_rng(1))[:29]
    save(tmp_path / "images/cut.nii", np.random.default_rng(1).normal(100, 10, label.shape) + 40.0 * label)
    save(tmp_path / "labels/cut.nii", label)
    assert warnings_of(tmp_path) == []


def test_interpolation_is_the_cause_given_for_values_between_declared_ones(tmp_path, capsys):
    folder_of(tmp_path, lambda label, _: interpolated(100.0 * (label == 3)), {"liver": 100}, cases=1)
    assert "c0.nii: looks interpolated" in failure(capsys, "check", tmp_path)


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        (np.fliplr, "mirrored left to right"),
        (np.flipud, "mirrored top to bottom"),
        (np.rot90, "turned by 90° clockwise"),
        (lambda mask: np.rot90(mask, -1), "turned by 90° anticlockwise"),
        (lambda mask: np.rot90(mask, 2), "turned by 180°"),
        (np.transpose, "transposed"),
    ],
)
def test_a_turned_picture_is_told_how_to_turn_back(tmp_path, change, remedy):
    random = np.random.default_rng(0)
    mask = ndimage.gaussian_filter(random.normal(size=(96, 96)), 3) > 0.05
    for kind, pixels in (("images", random.normal(150, 10, mask.shape) - 50 * mask), ("labels", change(mask))):
        (tmp_path / kind).mkdir()
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / kind / "a.png")
    (warning,) = warnings_of(tmp_path)
    assert f"once {remedy}." in warning


@pytest.mark.parametrize(
    ("drawn", "ignored"),
    [
        (range(0, 40, 4), [z for z in range(5, 28) if z % 4]),  # the ball fills 7 to 25, and 4 and 28 were seen empty
        ((12, 16, 20), [z for z in range(40) if z not in (12, 16, 20)]),  # who drew these may just have stopped
        ([z for z in range(40) if z not in (15, 16)], [15, 16]),
        (range(40), []),
    ],
)
def test_which_slices_are_left_out(tmp_path, drawn, ignored):
    stored = (ball((24, 24, 16), 9.5) & np.isin(GRID[2], drawn)).astype(np.uint8)
    path, table = save(tmp_path / "label.nii", stored), (Structure("ball", (1,)),)
    expected = np.where(np.isin(GRID[2], ignored), -1, stored.astype(int))
    np.testing.assert_array_equal(Labelling(table, table).read(path).volume, expected)
    declaring = Labelling((*table, Structure("ignore", (2,))), table)
    np.testing.assert_array_equal(declaring.read(path).volume, stored, strict=True)


@pytest.mark.parametrize("others_are_sparse", [True, False])
def test_a_small_drawing_on_one_slice_is_read_like_the_other_labels_of_its_folder(tmp_path, others_are_sparse):
    def change(label, number):
        if number == 0:
            return ball((15, 20, 20), 4) * (GRID[2] == 20)
        return (label == 3) * (every(5) | (not others_are_sparse))

    (domain,) = find_domains(folder_of(tmp_path, change, {"lesion": 1}))
    classes = labelling_of(domain, domain.structures, domain.cases).read(domain.cases[0].label).volume
    assert np.count_nonzero(classes == -1) == 48 * 48 * 39 * others_are_sparse
    assert ("skip slices, in c0, c1" in "".join(warnings_of(tmp_path))) == others_are_sparse


def test_declared_sparse_labels_get_no_warning_and_blank_ones_beside_a_declaration_do(tmp_path):
    table = ORGANS | {"ignore": 4}
    assert warnings_of(folder_of(tmp_path, lambda label, _: np.where(every(5), label, 4), table)) == []
    (warning,) = warnings_of(folder_of(tmp_path, in_two(lambda label: label * every(5)), table))
    assert "in c1, c3. The blank slices count as background" in warning


def test_training_names_a_sources_cases_and_opens_no_label_of_a_target(tmp_path):
    source = folder_of(tmp_path / "source", in_two(interpolated))
    target = folder_of(tmp_path / "target", in_two(np.flipud), anatomy=lambda random: body(random).swapaxes(0, 1))
    (target / "labels/c0.nii").write_bytes(b"damaged")
    findings = check_study(Study(source, target))
    assert not findings.problems
    (warning,) = findings.warnings
    assert warning.startswith(f"{source}: labels look interpolated, in c1, c3")


def test_evaluate_names_the_cases(tmp_path, capsys):
    masks = shutil.copytree(folder_of(tmp_path / "whole") / "labels", tmp_path / "masks")
    data = folder_of(tmp_path / "data", in_two(FAULTS["no liver"][0]))
    run("evaluate", "--predictions", masks, data, "--out", tmp_path / "scores")
    assert "'liver' is not drawn in c1, c3" in capsys.readouterr().err


def test_a_patient_in_training_and_validation_is_named(tmp_path):
    splits = ["train", "validation", "train", "train", "test"]
    rows = [f"images/c{n}.nii,labels/c{n}.nii,{'AABCD'[n]},{split}" for n, split in enumerate(splits)]
    (folder_of(tmp_path) / "cases.csv").write_text("\n".join(["image,label,patient,split", *rows]))
    (warning,) = warnings_of(tmp_path / "cases.csv")
    assert "c1.nii: is listed as a scan of the same patient as the training scan" in warning


def test_the_phantoms_raise_no_alarm(heart, retina):
    assert [text for domain in find_domains([heart, retina]) for text in read_nonsense(domain, domain.cases)] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "folder",
    [
        "abdomen/ct",
        "abdomen/mr",
        "fundus/chase",
        "glioma/t1",
        "heart/cine",
        "heart/lge",
        "heart_slices/mr",
        "organs/ct",
    ],
)
def test_real_labels_raise_no_alarm(real_data, folder):
    (domain,) = find_domains(real_data / folder)
    assert read_nonsense(domain, domain.cases) == []


def test_an_organ_that_most_of_a_few_labels_lack_is_named(tmp_path):
    (warning,) = warnings_of(folder_of(tmp_path, lambda label, number: label * ((label != 3) | (number < 2))))
    assert "'liver' is not drawn in c2, c3, c4," in warning
