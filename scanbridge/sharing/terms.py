"""The terms of a model's weights. Its card states them, and its LICENSE, metadata and hub page repeat them."""

from __future__ import annotations

import re
from pathlib import Path

from scanbridge.planning.catalogue import usual_encoder
from scanbridge.planning.plan import Plan

CARD, LICENSE = Path("docs/README.md"), Path("LICENSE")
HEADING = "## Data and licence\n\n"
ENCODER = "The encoder started from"
INHERITED = "This model went on from an earlier one, whose data and terms were these.\n\n"
# As in "The weights are under [CC BY 4.0](address)." or "The weights are under CC BY 4.0."
DECLARATION = re.compile(r"The\s+weights\s+are\s+under\s+(?:\[([^\]]+)\]|(.+?)(?=[.,;](?:\s|$)|$))", re.MULTILINE)
ABOUT_WEIGHTS = "The weights in models/ come with these terms, which are those of docs/README.md.\n\n"
ABOUT_THE_REST = f"\n\n{'-' * 80}\n\nThe configs and any scripts are under the following licence.\n\n"


def section_of(bundle: Path, title: str) -> str:
    """The text under a heading of its card, if it has that. `title` is a regular expression."""
    section = re.search(rf"^## {title}\s*\n(.*?)(?=^## |\Z)", _text(bundle / CARD), re.DOTALL | re.MULTILINE)
    return section[1].strip() if section else ""


def terms_of(bundle: Path) -> str:
    return section_of(bundle, "Data and licen[cs]e")


def inherited_terms(bundle: Path) -> str:
    """Those of a model that goes on from this one."""
    terms = terms_of(bundle).removeprefix(INHERITED)
    only_encoder = terms.startswith(ENCODER) and "\n" not in terms
    return INHERITED + terms if terms and not only_encoder else terms


def encoder_terms(plan: Plan, is_own: bool) -> str:
    """Those of a new model, whose encoder may have started from other weights than its usual ones."""
    if not (usual := usual_encoder(plan)):
        return ""
    known = f"`{usual['name']}` ({usual['credit']}), whose licence is {usual['licence']}"
    return f"{ENCODER} {'pretrained weights that its maker chose, whose licence applies too' if is_own else known}."


def licences_in(terms: str) -> list[str]:
    """The names of all that bind the weights."""
    return list(dict.fromkeys(linked or plain for linked, plain in DECLARATION.findall(terms)))


def licence_text(terms: str, earlier: Path) -> str:
    """For LICENSE: the weights' terms, and then the file `earlier` without any that it held."""
    rest = _text(earlier)
    rest = rest.rpartition(ABOUT_THE_REST)[2] if rest.startswith(ABOUT_WEIGHTS) else rest
    return ABOUT_WEIGHTS + terms + ABOUT_THE_REST + rest if terms else rest


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
