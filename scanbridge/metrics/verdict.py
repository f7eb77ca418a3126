"""Whether an adaptation worked, from its target's review rows and any true scores. docs/review.md has the method."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from scanbridge.data.mask_folder import sizes_in

Row = Mapping[str, Any]

# Standard deviations of the estimate's error, in Dice points: what all cases of a run share, and what one adds.
RUN_ERROR, CASE_ERROR = 7.0, 8.0
# More of it is shared the further adaptation has moved the masks, since the model may have settled on a wrong reading.
ERROR_OF_A_MOVE = 15.0
TRUE_SHARE = 0.75  # of the gain that the judge sees. It favours the masks that it has learned from.
COVERED = 1.65  # standard deviations to each side, which hold nine runs in ten
WORKED, FAILED = 72.0, 55.0
MOST_FLAGGED = 1 / 3  # of the cases, in a run that worked
TO_CORRECT = 3


def verdict_of(
    rows: Sequence[Row],
    true_dice: Mapping[str, float | None],
    may_be_short: bool,
    falsely_found: Collection[str] = (),
    corrected: Collection[str] = (),
    agreement: tuple[float, float] | None = None,
    dice_before: Mapping[str, float | None] | None = None,
) -> dict[str, Any]:
    """`true_dice` is in percent, for any cases whose labels were not trained on, and None where a label holds nothing.

    Args:
        falsely_found: those of the cases with an empty label whose mask is not empty.
        corrected: the cases whose labels the model has learned. It is never advised to correct those again.
        may_be_short: whether the run had much less than its usual budget.
        agreement: of the target's judge with the masks before and after adaptation.
        dice_before: as `true_dice`, for the model before adaptation.
    """
    known = {case: dice for case, dice in true_dice.items() if dice is not None}
    # As in the tables, an empty label's case is in no mean. If there is no other, only the estimates are left.
    counted = [row for row in rows if row["case"] in known or row["case"] not in true_dice] or rows
    estimates = {row["case"]: 100 * row["confidence"] for row in counted}
    estimate, error = _estimate(estimates, known, RUN_ERROR)
    move = abs(agreement[1] - agreement[0]) if agreement else 0
    error_below = _estimate(estimates, known, RUN_ERROR + ERROR_OF_A_MOVE * move)[1]
    low, high = max(0.0, estimate - COVERED * error_below), min(100.0, estimate + COVERED * error)
    labelled = sum(row["case"] in true_dice for row in rows)
    doubted = sum(row["confidence"] < FAILED / 100 or _is_mirrored(row) or row["case"] in falsely_found for row in rows)
    if estimate < FAILED:
        result = "failed"
    else:
        is_sure = estimate >= WORKED and low >= FAILED and doubted <= MOST_FLAGGED * len(rows)
        result = "worked" if is_sure else "doubtful"
    basis = f"the labels of {labelled} of its {len(rows)} scans" if labelled else "no label"
    figure = f"{estimate:.0f}" + f" ({low:.0f} to {high:.0f})" * (round(low) != round(high))
    summary = f"The mean Dice is estimated at {figure}, with {basis}."
    gain, sentence = _gain(estimate, agreement, known, dice_before or {})
    summary += sentence
    if empty := len(true_dice) - len(known):
        summary += f" Something was falsely found in {len(falsely_found)} of the {empty} scans whose label is empty."
    return {
        "result": result,
        "estimated_dice": round(estimate, 1),
        "range": [round(low, 1), round(high, 1)],
        "gain": None if gain is None else round(gain, 1),
        "cases": len(rows),
        "labelled_cases": labelled,
        "summary": summary,
        "advice": _advice(rows, result, may_be_short, corrected),
    }


def _gain(
    estimate: float,
    agreement: tuple[float, float] | None,
    after: Mapping[str, float],
    before: Mapping[str, float | None],
) -> tuple[float | None, str]:
    """The Dice points that adapting has added, and a sentence on that. Labels count before the judge."""
    if gains := [dice - earlier for case, dice in after.items() if (earlier := before.get(case)) is not None]:
        gain, basis = float(np.mean(gains)), "On the labelled scans"
    elif agreement:
        gain, basis = TRUE_SHARE * estimate * (1 - agreement[0] / max(*agreement, 1e-6)), "By the same estimate"
    else:
        return None, ""
    points = abs(round(gain))
    change = f"{'gained' if gain > 0 else 'lost'} about {points} point{'s' * (points > 1)}"
    return gain, f" {basis}, adapting {change if points else 'made no difference'}."


def _estimate(estimates: Mapping[str, float], true_dice: Mapping[str, float], run_error: float) -> tuple[float, float]:
    """The mean and its error. Labelled cases count as they are, and show how far off the others' estimates lie."""
    misses = [true_dice[case] - estimate for case, estimate in estimates.items() if case in true_dice]
    precision = 1 / run_error**2 + len(misses) / CASE_ERROR**2
    usual_miss = np.median(misses) if misses else 0  # one false alarm must not lift all the other cases
    bias, unknown = usual_miss * len(misses) / CASE_ERROR**2 / precision, len(estimates) - len(misses)
    mean = np.mean([true_dice.get(case, np.clip(estimate + bias, 0, 100)) for case, estimate in estimates.items()])
    return float(mean), math.sqrt(unknown**2 / precision + unknown * CASE_ERROR**2) / len(estimates)


def _is_mirrored(row: Row) -> bool:
    return any(flag.startswith("may be mirrored") for flag in row["flags"])


def _advice(rows: Sequence[Row], result: str, may_be_short: bool, corrected: Collection[str]) -> list[str]:
    advice = []
    if mirrored := [row["case"] for row in rows if _is_mirrored(row)]:
        some = ", ".join(mirrored[:3]) + f" and {len(mirrored) - 3} more" * (len(mirrored) > 3)
        advice.append(f"Check the orientation of {some} in a viewer. The header may not fit the voxels.")
    if result != "worked" and may_be_short:
        advice.append("Train longer, with more --minutes or --steps and a new --out.")
    if result == "failed":
        advice.append("Do not use these masks. Check that the structures can be seen in these scans at all.")
    if not (others := [row for row in rows if row["case"] not in corrected]):
        return advice
    cases = ", ".join(cases_to_correct(others))
    if result == "worked":
        return [*advice, f"Look at the masks of {cases} first. Correcting them would teach the model most."]
    return [*advice, f"Correct the masks of {cases}, and adapt again with them as a --source of the target's name."]


def cases_to_correct(rows: Sequence[Row], count: int = TO_CORRECT) -> list[str]:
    """The most doubtful case, and then, of the more doubtful half, each time the one least like those chosen."""
    ranked = sorted(rows, key=lambda row: (_is_mirrored(row), row["confidence"]))  # a wrong header needs no drawing
    pool = ranked[: max(count, len(ranked) // 2)]
    scores = [[score or 0 for score in row["scores"].values()] for row in pool]
    sizes = [[size or 0 for size in sizes_in(row)[1].values()] for row in pool]
    traits = np.hstack([scores, np.log1p(sizes)])
    traits = traits / (traits.std(axis=0) + 1e-6)
    chosen = [0]
    while len(chosen) < min(count, len(pool)):
        distances = np.linalg.norm(traits[:, None] - traits[chosen], axis=2).min(axis=1)
        distances[chosen] = -1
        chosen.append(int(distances.argmax()))
    return [pool[index]["case"] for index in chosen]
