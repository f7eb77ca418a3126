"""A model answers with what it was last adapted to."""

import shutil

import numpy as np
import pytest
from helpers import TINY, blob_folder, failure, make_plan, read, run, save, voxels
from monai.bundle import run as bundle_run

import scanbridge
from scanbridge.data.dataset import Case
from scanbridge.data.layouts import find_domains
from scanbridge.data.study import Study
from scanbridge.installed import pretrained_bundles
from scanbridge.io.reading import read_image
from scanbridge.label.serving import ServedModel
from scanbridge.label.store import AppFolder
from scanbridge.planning.answering import Company, answer_for, domain_of_case, misfit_of
from scanbridge.planning.appearance import Look, appearance, summarise
from scanbridge.planning.plan import Plan
from scanbridge.planning.planner import Planner


def scan(power, seed=0):
    """The higher the power, the darker its tissue."""
    return (500 * np.random.default_rng(seed).random((12, 12, 12)) ** power).astype(np.float32)


def plan_of(**domains):
    """Each is (role, generation, the power of its scans), and has a route of its own."""
    planned = [
        make_plan()
        .domains[0]
        .model_copy(
            update={"name": name, "role": role, "generation": generation, "route": route}
            | {"appearance": summarise([appearance(scan(power))])}
        )
        for route, (name, (role, generation, power)) in enumerate(domains.items())
    ]
    return make_plan().model_copy(update={"domains": planned})


def answer(plan, power, folder="new"):
    return answer_for(scan(power), Look.of(scan(power)), "x", plan, Company(folder)).domain.name


@pytest.mark.parametrize("power", [0.2, 0.5, 1, 2, 5])
def test_no_look_takes_a_scan_from_the_last_target(power):
    assert answer(plan_of(a=("source", 0, 0.5), b=("target", 0, 2)), power) == "b"
    assert answer(plan_of(a=("source", 0, 0.5), b=("target", 0, 2), c=("target", 1, 1)), power) == "c"


def test_a_folders_name_chooses_any_domain_but_a_source_that_a_later_run_has_replaced():
    assert answer(plan_of(a=("source", 0, 0.5), b=("target", 0, 2)), 2, "a") == "a"
    later = plan_of(a=("source", 0, 0.5), b=("target", 0, 2), c=("target", 1, 1))
    assert [answer(later, 0.5, name) for name in "abc"] == ["c", "b", "c"]


def test_a_corrected_domain_answers_again():
    plan = plan_of(a=("source", 0, 0.5), b=("target", 0, 2), c=("target", 1, 1)).with_corrections("b")
    assert [domain.name for domain in plan.answering()] == ["b", "c"]


def test_the_whole_folder_chooses_between_two_targets(tmp_path):
    plan = plan_of(a=("source", 0, 1), b=("target", 0, 0.7), c=("target", 0, 1.5))
    powers = [1.6, 0.5, 0.6, 0.7, 0.6]
    cases = [Case(str(n), (save(tmp_path / f"{n}.nii", scan(power, n)),)) for n, power in enumerate(powers)]
    assert domain_of_case(cases[0], plan, Company("new")) == "c"
    assert {domain_of_case(case, plan, Company("new", cases)) for case in cases} == {"b"}


def test_a_scan_that_is_plainly_of_another_domain_is_flagged():
    plan = plan_of(a=("source", 0, 0.3), b=("target", 0, 4))
    assert misfit_of(Look.of(scan(3)), plan.domain("b"), plan, is_forced=False) is None
    assert "more like the domain a" in misfit_of(Look.of(scan(0.3)), plan.domain("b"), plan, is_forced=False)


@pytest.mark.parametrize("pair", [("nuclei/stained", "nuclei/monuseg"), ("fundus/hrf", "fundus/chase")])
def test_real_test_folders_go_to_the_target_that_they_are_of(real_data, pair):
    folders = find_domains([real_data / name for name in pair])
    plan = plan_of(**{folder.name: ("target", 0, 1) for folder in folders})
    for index, folder in enumerate(folders):
        looks = [appearance(case.read(plan.channel_choice).volume) for case in folder.part("train")[::3]]
        plan.domains[index] = plan.domains[index].model_copy(update={"appearance": summarise(looks)})
    for folder in folders:
        assert domain_of_case(folder.part("test")[0], plan, Company("new", folder.part("test"))) == folder.name


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A model of the domains ct and mr, and `mine`, which is adapted to other CT of that same name."""
    folder = tmp_path_factory.mktemp("answering")
    for seed, name in enumerate(("old/ct", "old/mr", "ct", "new")):
        blob_folder(folder / name, names=["left", "right"], seed=seed, ct=name != "old/mr")
    run("train", "--source", folder / "old/ct", folder / "old/mr", "--out", folder / "model", "--steps", 30, *TINY)
    adapt = ("adapt", "--from", folder / "model", "--target", folder / "ct", "--source", f"ct={folder / 'old/ct'}")
    run(*adapt, "--out", folder / "mine", "--steps", 20)
    return folder


def test_every_way_in_gives_the_adapted_models_mask(home, tmp_path):
    model, image = scanbridge.load(home / "mine"), home / "new/images/case0.nii.gz"
    assert {domain.name: domain.route for domain in model.plan.domains} == {"mr": 0, "ct": 1}
    adapted = np.asarray(model.segment(image, "ct").mask.dataobj)
    assert not np.array_equal(adapted, scanbridge.load(home / "model").segment(image).mask.dataobj)

    run("segment", home / "mine", home / "new", "--out", tmp_path / "command")
    paths = {"dataset_dir": str(home / "new"), "output_dir": str(tmp_path / "config")}
    bundle_run(config_file=str(home / "mine/bundle/configs/inference.json"), **paths)
    app = AppFolder(tmp_path / "app")
    app.set_up(model)
    served = ServedModel(app, image.parent).predict(image, None)["pred"].numpy()[0]
    masks = [voxels(tmp_path / out / image.name) for out in ("command", "config")]
    for mask in (*masks, served, model.segment(image).mask.dataobj):
        np.testing.assert_array_equal(mask, adapted)
    assert model.segment(home / "old/mr/images/case0.nii.gz").domain == "mr"


def test_a_later_target_takes_over_and_the_choice_is_said(home, tmp_path, capsys):
    for start, out in ((home / "mine", "first"), (tmp_path / "first", "second")):
        run("adapt", "--from", start, "--target", f"site={home / 'new'}", "--out", tmp_path / out, "--steps", 1)
    plan = Plan.of_bundle(tmp_path / "second/bundle")
    assert {domain.name: domain.route for domain in plan.domains} == {"mr": 0, "ct": 1, "site": 2}
    capsys.readouterr()
    run(
        "evaluate", tmp_path / "second", shutil.copytree(home / "new", tmp_path / "later"), "--out", tmp_path / "scores"
    )
    said = capsys.readouterr().out
    assert said.count("Using the domain site for later: the model was last adapted to it.") == 1
    assert said.count("recognised as site") == 3
    run("evaluate", tmp_path / "second", f"ct={home / 'new'}", "--out", tmp_path / "scores")
    assert capsys.readouterr().out.count("taken as ct") == 3


def test_a_domain_is_not_replaced_by_scans_of_another_modality(home, tmp_path, capsys):
    command = ("adapt", "--from", home / "model", "--target", f"ct={home / 'old/mr'}", "--steps", 1)
    assert "NAME=PATH" in failure(capsys, *command, "--out", tmp_path)


def test_a_target_with_other_structures_ends_with_everything_but_scores(home, tmp_path, capsys):
    target = shutil.copytree(home / "new", tmp_path / "other")
    (target / "dataset.json").write_text('{"labels": {"1": "pancreas", "2": "stomach"}}')
    run("adapt", "--from", home / "model", "--target", target, "--out", tmp_path / "run", "--steps", 1)
    assert "not scored" in capsys.readouterr().err
    metrics = read(tmp_path / "run/metrics.json")
    assert (metrics["domains"]["other"]["after"], metrics["verdicts"]["other"]["cases"]) == (None, 3)
    assert len(list((tmp_path / "run/masks/target-1").glob("*.nii.gz"))) == 3
    assert (tmp_path / "run/report.html").is_file()


def test_a_target_with_a_name_of_its_own_answers_for_its_folder(home, tmp_path):
    data = ("--source", home / "old/ct", "--target", f"hidden={home / 'ct'}")
    run("adapt", *data, "--out", tmp_path / "run", "--steps", 2, *TINY)
    run(
        "adapt",
        "--from",
        tmp_path / "run",
        "--target",
        f"later={home / 'ct/images'}",
        "--out",
        tmp_path / "next",
        "--steps",
        1,
    )
    image = home / "ct/images/case0.nii.gz"
    assert [scanbridge.load(tmp_path / model).segment(image).domain for model in ("run", "next")] == ["hidden", "later"]


def test_a_replaced_sources_labels_are_not_learned_as_corrections(home, tmp_path, capsys):
    run("adapt", "--from", home / "model", "--target", home / "new", "--out", tmp_path / "run", "--steps", 1)
    command = ("train", "--from", tmp_path / "run", "--out", tmp_path / "next", "--steps", 1, "--source")
    assert "new=PATH" in failure(capsys, *command, home / "old/ct")
    run(*command, home / "old/ct", f"new={home / 'ct'}")
    assert [d.name for d in Plan.of_bundle(tmp_path / "next/bundle").domains if d.corrected] == ["new"]


def test_adapting_in_monai_label_outdates_the_folders_name(home, tmp_path):
    app, images = AppFolder(tmp_path / "app"), sorted((home / "ct/images").iterdir())
    app.set_up(scanbridge.load(home / "mine"))
    served = ServedModel(app, home / "ct/images")
    assert served.predict(images[0], None)["domain"] == "ct"
    served.adapt(images, steps=1)
    assert served.predict(images[0], None)["domain"] == "local"


def test_a_model_goes_on_with_a_source_that_it_does_not_know(home, tmp_path):
    data = ("--source", f"other={home / 'old/ct'}", "--target", home / "ct")
    run("adapt", "--from", home / "mine", *data, "--out", tmp_path, "--steps", 2)
    assert Plan.of_bundle(tmp_path / "bundle").domain_names == ["mr", "other", "ct"]


@pytest.mark.parametrize("modality", ["ct", "mr"])
@pytest.mark.parametrize("name", ["same", "other"])
def test_adapting_to_a_few_real_scans_refuses_and_flags_none_of_the_others(real_data, tmp_path, modality, name):
    files = sorted((real_data / "abdomen" / modality).glob("imagesT*/*"))[::2]
    for file in files[-2:]:
        shutil.copy(file, tmp_path)
    name = modality if name == "same" else name
    planner = Planner(Study(None, f"{name}={tmp_path}"), "scanbridge_segmenter", "convnext", "cpu", None)
    plan = planner.with_new_targets(Plan.of_bundle(pretrained_bundles()["abdomen"])).with_own_route(name)
    for volume in (read_image(file).volume for file in files):
        assert answer_for(volume, Look.of(volume), "x", plan, Company("new")).domain.name == name
        assert misfit_of(Look.of(volume), plan.domain(name), plan, is_forced=False) is None
