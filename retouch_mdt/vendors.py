"""Which of a translator's domains a B-scan or picture comes from, by its own look and by its folder's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retouch_mdt.artefacts import bears
from retouch_mdt.bscans import BRIGHTNESS, SPECKLE, vendor_look
from scanbridge.planning.appearance import FARTHEST, deviation
from scanbridge.planning.plan import DomainPlan

# Leads are natural logarithms of a likelihood ratio. They are large, since the features are far from independent.
CLEAR_LEAD = 13.0
PROBABLE_LEAD = 8.0
CONTRADICTION = -2.0  # in brightness alone, or in speckle alone
FREEDOM = 4  # degrees of Student's t. Its tails forgive an export that is unusual in one respect.


@dataclass(frozen=True)
class Evidence:
    """What one scan says of its vendor.

    Attributes:
        clear: the domain that it is beyond doubt, if any.
        likeliest: the domain that its look fits best.
        probable: whether that one leads by much, in brightness and in speckle alike.
        possible: the domains that its look does not rule out.
        marked: the domains whose burned-in marks it bears.
        depth: its number of rows, which a scanner's exports share.
    """

    clear: str | None
    likeliest: str
    probable: bool
    possible: frozenset[str]
    marked: frozenset[str]
    depth: int


def weigh(volume: np.ndarray, domains: Sequence[DomainPlan]) -> Evidence:
    look, bscan = vendor_look(volume), volume[len(volume) // 2]
    fits = {domain.name: _log_likelihoods(look, domain) for domain in domains}

    def lead(name: str, features: Sequence[int] = BRIGHTNESS + SPECKLE) -> float:
        rivals = (fit for rival, fit in fits.items() if rival != name)
        return min((float((fits[name] - fit)[list(features)].sum()) for fit in rivals), default=np.inf)

    best = max(domains, key=lambda domain: lead(domain.name))
    # A darker export differs from its vendor's in brightness, and a resized one in speckle. Either leaves doubt.
    agreed = min(lead(best.name, BRIGHTNESS), lead(best.name, SPECKLE)) > CONTRADICTION
    probable = agreed and lead(best.name) >= PROBABLE_LEAD and deviation(look, best.appearance) <= FARTHEST
    possible = frozenset(name for name in fits if lead(name) > -CLEAR_LEAD)
    marked = frozenset(domain.name for domain in domains if any(bears(bscan, mark) for mark in domain.marks))
    if len(marked) == 1:
        clear = min(marked & possible, default=None)
    else:
        clear = best.name if probable and lead(best.name) >= CLEAR_LEAD else None
    return Evidence(clear, best.name, probable, possible, marked, len(bscan))


def _log_likelihoods(look: np.ndarray, domain: DomainPlan) -> np.ndarray:
    spread = np.array(domain.appearance.spread)
    squares = ((look - domain.appearance.mean) / spread) ** 2
    return np.asarray(-(FREEDOM + 1) / 2 * np.log1p(squares / FREEDOM) - np.log(spread))


def likely_vendor(scan: Evidence, folder: Sequence[Evidence]) -> str | None:
    """The vendor of a scan that is not clear: the one that its folder's clear scans all have.

    An export of another depth may well come from another scanner, so it never overrules a scan's own look. Where the
    folder mixes vendors or has no clear scan, one that is `probable` keeps its own word.
    """
    alike = [other for other in folder if other.depth == scan.depth]
    votes = {other.clear for other in alike if other.clear}
    if len(alike) <= 1 and scan.likeliest in (everyones := {other.clear for other in folder if other.clear}):
        votes = everyones  # the only export of its depth
    if scan.marked - {scan.likeliest}:  # its marks and its look disagree
        return None
    if votes == {scan.likeliest} or (scan.probable and (not votes or scan.likeliest in votes)):
        return scan.likeliest
    # To overrule a scan's own look takes a majority, which bears the same marks as it does.
    backers = [other.clear for other in alike if other.clear and other.marked == scan.marked]
    if len(votes) == 1 and len(backers) >= max(2, len(alike) / 2) and backers[0] in scan.possible:
        return backers[0]
    return None
