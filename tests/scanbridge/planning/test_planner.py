import json

import numpy as np
import pytest
from helpers import blob_folder, make_plan

from scanbridge.common.errors import UserError
from scanbridge.data.layouts import find_domains
from scanbridge.data.study import Study
from scanbridge.io.reading import read_image
from scanbridge.planning.appearance import Look
from scanbridge.planning.modality import of_modality
from scanbridge.planning.plan import Plan
from scanbridge.planning.planner import Planner
from scanbridge.runs.methods import stages_of
from scanbridge.runs.workflow import Workflow
from scanbridge.transforms import LoadScand, NormalizeDomaind


def plan_of(source, target=None, overrides=None):
    return Planner(Study(source, target), "mmwhs_pnp_adanet", "dilated", "cpu", 96, overrides).make()


@pytest.mark.parametrize(
    ("spacing", "plane"), [((1, 1, 2.4), "coronal"), ((1, 1, 2.6), "axial"), ((3, 1, 1), "sagittal")]
)
def test_the_most_anisotropic_domain_decides_the_plane(tmp_path, spacing, plane):
    plan = plan_of(blob_folder(tmp_path / "a"), blob_folder(tmp_path / "b", spacing=spacing))
    assert plan.geometry.plane == plane


def test_only_different_fields_of_view_give_a_common_field(tmp_path, heart):
    assert plan_of(blob_folder(tmp_path / "a"), blob_folder(tmp_path / "b")).geometry.field is None
    plan = plan_of(heart / "mr_train", heart / "ct_train")
    np.testing.assert_allclose(plan.geometry.field, (160, 165, 180), rtol=0.1)  # the phantom's CT
    assert [domain.scalings[0].window for domain in plan.domains] == [None, (-125, 275)]
    aorta, ventricle = plan.labels[3], plan.labels[2]
    assert aorta.anatomy.offset[1] < ventricle.anatomy.offset[1]  # above it
    assert aorta.anatomy.offset[2] < ventricle.anatomy.offset[2]  # and to the patient's right


def test_a_labelled_ct_widens_its_window_to_its_structures(heart):
    source, target = plan_of(heart / "ct_train", f"other={heart / 'ct_train'}").domains
    assert target.scalings[0].window == source.scalings[0].window
    low, high = source.scalings[0].window
    assert low == -125
    assert 300 < high < 450


@pytest.mark.parametrize("bundle", ["mmwhs_pnp_adanet", "scanbridge_segmenter"])
def test_the_paper_preset_cuts_the_top_of_a_ct_and_z_scores_it(heart, bundle):
    data = {"dataset_dir": heart / "mr_train", "target_dir": heart / "ct_train"}
    plan, scan = Workflow(bundle, ["train", "train_paper"], **data)["planner"].make(), heart / "ct_train"
    loaded = LoadScand()({"image": scan / "ct_train_1001_image.nii.gz", "domain": "ct"})
    cut = np.minimum(loaded["image"].numpy(), np.percentile(loaded["image"].numpy(), 98))
    assert plan.domain("ct").hounsfield
    np.testing.assert_allclose(NormalizeDomaind(plan)(loaded)["image"], (cut - cut.mean()) / cut.std(), atol=1e-3)


def test_mdt_at_the_paper_preset_trains_deeplab():
    last = stages_of("adapt", "mdt", "paper", 1)[-1]
    assert Workflow(last.bundle, last.configs)["network_name"] == "deeplabv3plus"


def test_a_plan_file_overrides_any_part(tmp_path):
    source, file = blob_folder(tmp_path / "a", spacing=(1, 1, 5)), tmp_path / "plan.json"
    file.write_text(json.dumps({"geometry": {"plane": "coronal"}, "domains": [{"name": "a", "window": [0, 9]}]}))
    plan = plan_of(source, overrides=file)
    assert (plan.geometry.plane, plan.domains[0].scalings[0].window) == ("coronal", (0, 9))
    assert plan.geometry.spacing[0] == 1  # follows the new plane
    file.write_text('{"geometry": {"spaceing": [1, 1, 1]}}')
    with pytest.raises(UserError, match=r"geometry\.spaceing"):
        plan_of(source, overrides=file)


def test_a_plan_from_a_later_release_is_refused(tmp_path):
    make_plan().model_copy(update={"format_version": 99}).save(tmp_path / "plan.json")
    with pytest.raises(UserError, match="Upgrade"):
        Plan.load(tmp_path / "plan.json")


def test_real_scans_are_planned_and_recognised(real_data):
    folders = real_data / "abdomen/mr", real_data / "abdomen/ct"
    plan = plan_of(*folders)
    assert (plan.geometry.plane, plan.geometry.field) == ("axial", None)
    assert all(label.usual.one_piece for label in plan.labels)
    assert not any(domain.ambiguous for domain in plan.domains)
    for domain in find_domains(folders):
        for case in domain.cases:
            assert of_modality(Look.of(read_image(case.image).volume), plan.domains, "x") == [plan.domain(domain.name)]

    ct, mr = (read_image(min((folder / "imagesTs").iterdir())).volume for folder in reversed(folders))
    ordinary = np.pad(np.select([ct < -124, ct > 274], [-1000, 1200], ct), 20, constant_values=-3024)
    assert of_modality(Look.of(ordinary), plan.domains, "x") == [plan.domain("ct")]
    for below_zero in (mr - mr.mean(), np.pad(mr, 8, constant_values=-1024)):
        with pytest.raises(UserError, match="--domain"):
            of_modality(Look.of(below_zero), plan.domains, "x")
