"""The plan in words, for the terminal, the model card and the report."""

from __future__ import annotations

from collections.abc import Sequence

from scanbridge.planning.plan import DomainPlan, Plan


def times(values: Sequence[float]) -> str:
    return " × ".join(f"{value:.4g}" for value in values)


def _describe_domain(domain: DomainPlan) -> str:
    if domain.window is None:
        return f"{domain.name}: top 2% cut, then z-scored per volume"
    return f"{domain.name}: fixed window {domain.window[0]:g} to {domain.window[1]:g}{' HU' * domain.hounsfield}"


def describe(plan: Plan) -> list[tuple[str, str]]:
    """Pairs of a heading and its text."""
    geometry = plan.geometry
    field = f"{times(geometry.field)} mm, located in each wider scan" if geometry.field else "whole scans"
    return [
        ("Network", plan.network.name),
        ("Slabs", f"{geometry.adjacent_slices} adjacent {geometry.plane} slices of {times(geometry.patch)} pixels"),
        ("Spacing", f"{times(geometry.spacing)} mm (slice, row, column)"),
        ("Field", field),
        *((domain.role.capitalize(), _describe_domain(domain)) for domain in plan.domains),
        ("Structures", ", ".join(f"{label.name} ({label.value})" for label in plan.labels)),
    ]
