"""The plan in words, for the terminal, the model card and the report."""

from __future__ import annotations

from scanbridge.common.wording import by_channel, times
from scanbridge.planning.contract import Scaling
from scanbridge.planning.plan import DomainPlan, Plan


def _scaling(scaling: Scaling) -> str:
    if scaling.window is None:
        return "z-scored by each scan's tissue" if scaling.by_tissue else "top 2% cut, then z-scored per volume"
    return f"fixed window {scaling.window[0]:g} to {scaling.window[1]:g}{' HU' * scaling.hounsfield}"


def _normalisation(domain: DomainPlan) -> str:
    return by_channel(list(domain.scaling), [_scaling(scaling) for scaling in domain.scalings])


def _translation(domain: DomainPlan) -> str:
    ways = " and ".join(["from"] * (domain.role == "source") + ["to"] * bool(domain.route))
    return f"translated {ways}" + f"; burned-in marks left out: {len(domain.marks)}" * bool(domain.marks)


def describe(plan: Plan) -> list[tuple[str, str]]:
    """Pairs of a heading and its text."""
    geometry = plan.geometry
    facts = [("Network", plan.network.name)]
    facts += [("Channels", ", ".join(plan.channels))] * bool(plan.stored_channels)
    if geometry.dimensions == 2:
        unit = "mm" if geometry.unit == "mm" else "of the files' pixels"
        facts += [
            (
                "Patches",
                f"{times(geometry.patch[1:])} pixels of {'B-scans' if plan.oct else '2D pictures'}, as they are stored",
            ),
            ("Spacing", f"{times(geometry.spacing[1:])} {unit} (row, column)"),
        ]
    else:
        facts += [
            (
                "Slabs" if geometry.slab else "Patches",
                f"{geometry.patch[0]} adjacent {geometry.plane} slices of {times(geometry.patch[1:])} pixels",
            ),
            ("Spacing", f"{times(geometry.spacing)} mm (slice, row, column)"),
            ("Field", f"{times(geometry.field)} mm, located in each wider scan" if geometry.field else "whole scans"),
        ]
    facts += [("Angle", "any, since the labelled structures have no fixed one")] * geometry.any_angle
    if plan.is_translator:
        return facts + [("Domain", f"{domain.name}: {_translation(domain)}") for domain in plan.domains]
    facts += [(domain.role.capitalize(), f"{domain.name}: {_normalisation(domain)}") for domain in plan.domains]
    facts.append(("Structures", ", ".join(f"{label.name} ({label.value})" for label in plan.labels)))
    kept = ", ".join(f"{label.name} {label.grid_dice:.0f}" for label in plan.labels if label.grid_dice is not None)
    return facts + [("Grid Dice", f"{kept} (the labels, resampled to this grid and back)")] * bool(kept)
