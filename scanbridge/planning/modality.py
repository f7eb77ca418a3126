"""Which of a model's domains have a scan's modality. Two are told apart: CT in Hounsfield units, and all else."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from scanbridge.common.errors import UserError
from scanbridge.io.hounsfield import REMEDY, UnitsError, may_be_ct
from scanbridge.planning.appearance import FARTHEST, Look
from scanbridge.planning.plan import DomainPlan

ADAPT_IT = "run scanbridge adapt --from MODEL --target SCANS --out RUN"


def of_modality(look: Look, domains: Sequence[DomainPlan], path: object) -> list[DomainPlan]:
    """Raises if there is none, or if the scan's values say one modality and its look the other."""
    own, others = _split(look, domains)
    if look.hounsfield and not own:
        # A z-score takes an offset off, so such a domain may have been planned on CT that was stored with one.
        own, others = [domain for domain in others if look.distance(domain) <= FARTHEST / 2], []
    if own and (any(domain.ambiguous for domain in own) or not _is_in_doubt(look, own, others)):
        return own
    names = " or ".join(repr(domain.name) for domain in own or domains)
    if look.hounsfield:
        raise UserError(
            f"{path}: has the values of a CT in Hounsfield units, but is unlike {names}. "
            f"If it belongs to one of the model's domains, name that with --domain. Otherwise {ADAPT_IT}."
        )
    if not may_be_ct(look.declared):
        raise UnitsError(f"{path}: is {look.declared} by its header, and {names} takes CT. To segment it, {ADAPT_IT}.")
    unknown = f"is unlike {names}, and " * bool(own)
    named = f"name {names} with --domain, or " * bool(own)
    raise UnitsError(
        f"{path}: {unknown}its values are not Hounsfield units, which {others[0].name!r} takes. "
        f"If it is a sequence that the model does not know, {named}{ADAPT_IT}. If it is a CT, {REMEDY}."
    )


def with_ambiguity(domains: Sequence[DomainPlan], looks: Mapping[str, Sequence[Look]]) -> list[DomainPlan]:
    """Marks each domain of which `of_modality` would refuse a training scan. `looks` are by the domain's name."""

    def marked(domain: DomainPlan) -> DomainPlan:
        doubts = (_is_in_doubt(look, *_split(look, domains)) for look in looks[domain.name])
        return domain.model_copy(update={"ambiguous": any(doubts)})

    return [marked(domain) if domain.name in looks else domain for domain in domains]


def _split(look: Look, domains: Sequence[DomainPlan]) -> tuple[list[DomainPlan], list[DomainPlan]]:
    own = [domain for domain in domains if domain.hounsfield == look.hounsfield]
    return own, [domain for domain in domains if domain not in own]


def _is_in_doubt(look: Look, own: Sequence[DomainPlan], others: Sequence[DomainPlan]) -> bool:
    """Whether it may be an MR that was shifted below zero, or a CT that has lost its units."""
    if not (own and others) or not may_be_ct(look.declared):
        return False
    to_own, to_other = (min(map(look.distance, domains)) for domains in (own, others))
    if look.hounsfield:
        return not look.is_surely_ct and to_other < to_own - 0.5 and to_other <= FARTHEST / 2
    if look.declared == "CT":
        return to_other < to_own + 1 or to_own > FARTHEST
    # The more signs of a CT it has, the less near to one it has to be.
    return to_other < to_own + (-1 if not look.windowed else 1 if look.has_bright_peak else 0.2)
