"""Sharing `--steps` or `--minutes` between stages, in the proportion of their own default steps."""

from __future__ import annotations

from collections.abc import Mapping

from scanbridge.common.errors import UserError


def share_steps(total: int, defaults: Mapping[str, int], fixed: Mapping[str, int]) -> dict[str, int]:
    """Exactly `total` steps. Stages in `fixed` keep theirs, and each other gets at least one."""
    free = {stage: steps for stage, steps in defaults.items() if stage not in fixed}
    left = total - sum(fixed.values())
    if left < len(free) or (left and not free):
        raise UserError(f"--steps {total} does not fit the stages {', '.join(defaults)}. Each needs at least one.")
    steps = {stage: 1 + (left - len(free)) * default // sum(free.values()) for stage, default in free.items()}
    if free:
        steps[max(free, key=free.__getitem__)] += left - sum(steps.values())
    return {stage: (steps | dict(fixed))[stage] for stage in defaults}


def steps_in(
    seconds: float, defaults: Mapping[str, int], fixed: Mapping[str, int], step_seconds: Mapping[str, float]
) -> dict[str, int]:
    """The steps that fill `seconds`, given how long one step of each stage takes."""
    left = seconds - sum(steps * step_seconds[stage] for stage, steps in fixed.items())
    needed = sum(steps * step_seconds[stage] for stage, steps in defaults.items() if stage not in fixed)
    return {stage: fixed.get(stage) or max(1, round(steps * left / needed)) for stage, steps in defaults.items()}
