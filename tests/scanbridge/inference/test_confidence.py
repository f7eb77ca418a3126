import numpy as np
import pytest
import torch
from helpers import make_plan, with_usual

from scanbridge.inference.inferer import SlabInferer
from scanbridge.metrics.agreement import overlaps_of
from scanbridge.metrics.assessment import CEILING, assess
from scanbridge.metrics.confidence import is_unfamiliar, structure_confidence
from scanbridge.metrics.verdict import cases_to_correct, verdict_of
from scanbridge.prediction import Prediction, Probabilities

ORGAN = make_plan().labels[0]  # usually 1 ml
FLUID = with_usual(ORGAN, always_present=False, one_piece=False)


def probabilities(*structures):
    values = torch.tensor(structures).view(len(structures), 1, 1, -1)
    return Probabilities.of(torch.cat([1 - values.sum(dim=0, keepdim=True), values]))


def unfamiliar(values, label, voxel, usual=None):
    return is_unfamiliar(structure_confidence(probabilities(values), [label], voxel), [label], usual)


def test_confidence_is_the_expected_dice_of_the_kept_piece():
    found = structure_confidence(probabilities([0.9, 0.8, 0.1, 0.6]), [ORGAN], 0.5)
    assert found.confidence == pytest.approx([2 * 1.7 / 4.4])


@pytest.mark.parametrize(("values", "voxel"), [([0.0, 0.0], 1), ([1.0, 0.0], 0.001), ([0.55, 0.4, 0.4], 1)])
def test_nothing_a_speck_or_a_haze_is_unfamiliar(values, voxel):
    assert unfamiliar(values, ORGAN, voxel)


@pytest.mark.parametrize(("voxel", "expected"), [(0.01, False), (1, True)])
def test_a_doubtful_trace_of_fluid_does_not_make_a_scan_unfamiliar(voxel, expected):
    assert unfamiliar([0.55, 0.4, 0.4], FLUID, voxel) == expected


@pytest.mark.parametrize(("usual", "expected"), [(None, False), (0.9, False), (0.95, True)])
def test_a_scan_is_unfamiliar_beside_a_network_that_is_usually_much_surer(usual, expected):
    assert unfamiliar([2 / 3, 2 / 3], ORGAN, 1, usual) == expected  # a confidence of 0.8


def test_a_network_without_doubt_still_allows_some():
    assert not unfamiliar([0.9, 0.9], ORGAN, 1, usual=0.999)


# Two cubes of 10 mm. The second lies 20 mm higher, and 20 mm farther to the left.
CUBES = make_plan().model_copy(
    update={
        "labels": [
            with_usual(ORGAN, name, offset=(side, 0, side), spread=(3, 3, 3))
            for name, side in (("low", -10), ("high", 10))
        ]
    }
)


def cubes(low=np.s_[10:20, 20:30, 10:20], high=np.s_[30:40, 20:30, 30:40]):
    mask = torch.zeros(50, 50, 50, dtype=torch.long)
    mask[low], mask[high] = 1, 2
    return mask


def assessed(mask, opinion=None, plan=CUBES):
    grid = SlabInferer(plan).grid_of(mask.shape)
    second = Prediction((mask if opinion is None else opinion).byte().numpy(), grid)
    return assess(Prediction(mask.byte().numpy(), grid, opinions=(second,)), plan.labels)


def test_a_plausible_mask_has_no_flag():
    result = assessed(cubes())
    assert (result.flags, result.coverage, result.confidence) == ([], {}, pytest.approx(CEILING))


def test_a_scan_that_covers_half_of_one_structure_loses_nothing():
    result = assessed(cubes()[:15])
    assert result.coverage == {"low": "cut", "high": "outside"}
    assert (result.flags, result.structure_scores["high"], result.confidence) == ([], None, pytest.approx(CEILING))


@pytest.mark.parametrize(
    ("mask", "flag"),
    [
        (cubes(high=np.s_[:0]), "high was not found"),
        (cubes(high=np.s_[25:45, 15:35, 25:45]), "high is 8 times its usual volume"),
        (cubes(high=np.s_[32:37, 22:27, 32:37]), "high has 12% of its usual volume"),
        (cubes().flip(2), "may be mirrored left to right"),
        (cubes().flip(0), "may be mirrored head to foot"),
    ],
)
def test_an_implausible_mask_says_why(mask, flag):
    assert flag in assessed(mask).flags


def test_views_that_disagree_lower_that_structure_alone():
    scores = assessed(cubes(), opinion=cubes(low=np.s_[14:24, 20:30, 10:20])).structure_scores
    assert scores["low"] <= 0.6 < scores["high"]


def test_missing_fluid_is_no_fault():
    plan = CUBES.model_copy(update={"labels": [CUBES.labels[0], FLUID]})
    result = assessed(cubes(high=np.s_[:0]), plan=plan)
    assert (result.flags, result.confidence) == ([], pytest.approx(CEILING))


@pytest.mark.parametrize("any_angle", [False, True])
def test_the_second_view_agrees_with_a_network_that_looks_and_not_with_one_that_recites(any_angle):
    image = torch.zeros(1, 1, 3, 96, 80)
    image[..., 8:24, 50:66] = 1

    def agreement(network):
        return overlaps_of(SlabInferer(make_plan(any_angle=any_angle))(image, network)[0], [ORGAN]).agreement[0]

    def looks(slabs, route):
        return 20 * torch.cat([1 - slabs[:, :1], slabs[:, :1]], dim=1)

    def recites(slabs, route):
        drawn = torch.zeros_like(slabs)
        drawn[..., 8:24, 50:66] = 1
        return looks(drawn, route)

    assert agreement(looks) > 0.95
    assert agreement(recites) < 0.6


def rows(*confidences, flags=()):
    return [
        {"case": f"c{n}", "confidence": c, "flags": list(flags), "scores": {"a": c}, "ml": {"a": 100}}
        for n, c in enumerate(confidences)
    ]


@pytest.mark.parametrize(("confidence", "result"), [(0.85, "worked"), (0.65, "doubtful"), (0.3, "failed")])
def test_the_verdict_follows_the_estimate(confidence, result):
    verdict = verdict_of(rows(*[confidence] * 6), {}, may_be_short=True)
    assert (verdict["result"], verdict["estimated_dice"]) == (result, pytest.approx(100 * confidence))
    assert any("Train longer" in advice for advice in verdict["advice"]) == (result != "worked")


def test_labels_move_and_tighten_the_verdict():
    cases = rows(*[0.8] * 10)
    verdicts = [verdict_of(cases, {f"c{n}": 40.0 for n in range(count)}, False) for count in (0, 3, 10)]
    widths = [verdict["range"][1] - verdict["range"][0] for verdict in verdicts]
    assert widths[0] > widths[1] > widths[2] == 0
    assert [verdict["result"] for verdict in verdicts] == ["worked", "failed", "failed"]
    assert verdicts[2]["estimated_dice"] == 40


@pytest.mark.parametrize(
    ("agreement", "gain", "words"),
    [(None, None, "no label."), ((0.6, 0.9), 20, "gained about 20 points."), ((0.9, 0.9), 0, "made no difference.")],
)
def test_the_judge_says_what_adapting_gained(agreement, gain, words):
    verdict = verdict_of(rows(*[0.8] * 10), {}, False, agreement=agreement)
    assert verdict["gain"] == gain
    assert verdict["summary"].endswith(words)


def test_labels_overrule_the_judge_on_the_gain():
    after, before = {"c0": 70.0, "c1": 80.0}, {"c0": 75.0, "c1": 81.0}
    verdict = verdict_of(rows(*[0.8] * 10), after, False, agreement=(0.6, 0.9), dice_before=before)
    assert verdict["summary"].endswith("On the labelled scans, adapting lost about 3 points.")


def test_masks_that_adaptation_has_made_anew_are_not_vouched_for():
    near, far = (verdict_of(rows(*[0.76] * 20), {}, False, agreement=(before, 0.9)) for before in (0.85, 0.1))
    assert (near["result"], far["result"]) == ("worked", "doubtful")
    assert far["range"][0] < near["range"][0] < near["range"][1] == far["range"][1]


def test_no_score_exceeds_what_the_model_reached_on_held_out_cases():
    mask = cubes().byte().numpy()
    grid = SlabInferer(CUBES).grid_of(mask.shape)
    prediction = Prediction(mask, grid, opinions=(Prediction(mask, grid),), dice_if_agreed=[0.45, 0.9])
    assert assess(prediction, CUBES.labels).structure_scores == {"low": 0.45, "high": 0.9}


def test_one_false_alarm_among_the_labelled_cases_does_not_lift_the_others():
    verdict = verdict_of(rows(0.2, *[0.8] * 19), dict.fromkeys(("c0", "c1", "c2"), 80.0), False)
    assert verdict["estimated_dice"] == 80


def test_cases_to_correct_are_doubtful_and_unlike_each_other():
    cases = rows(0.3, 0.31, 0.32, 0.33, 0.9, 0.9, 0.9, 0.9)
    cases[2]["ml"] = cases[7]["ml"] = {"a": 900}
    assert cases_to_correct(cases, 2) == ["c0", "c2"]
