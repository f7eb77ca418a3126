"""Images without a label, and labels without an image."""

from __future__ import annotations

from scanbridge.data.dataset import Domain
from scanbridge.data.discovery.case_lists import LIST_LAYOUT


def stray_labels(domain: Domain) -> list[str]:
    text = "no image has its name. Rename it after its image, or pair the two in a list."
    return [f"{label}: {text}" for label in domain.stray_labels]


def unlabelled_images(domain: Domain, remedy: str) -> list[str]:
    in_doubt = {case.name for doubt in domain.doubts for case in doubt.cases}
    cause = "the list gives it no label" if domain.layout.startswith(LIST_LAYOUT) else "no label has its name"
    cases = [case for case in domain.part("train") if not case.label and case.name not in in_doubt]
    return [f"{case.image}: {cause}. {remedy}" for case in cases]
