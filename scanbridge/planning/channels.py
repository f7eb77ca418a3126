"""Choosing the channels that a new model takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from scanbridge.common.errors import UserError, warn_once
from scanbridge.data.dataset import Domain
from scanbridge.io.channels import ONE_CHANNEL, ChannelChoice, in_words, names_of, numbered
from scanbridge.io.formats import is_picture
from scanbridge.io.scan import COLOURS, GREY

Wanted = Sequence[str | int] | str | int | None

SAMPLED_PICTURES = 9  # of each domain, since a single one may be the only one with colour or without


def choose_channels(domains: Sequence[Domain], wanted: Wanted, translator: bool = False) -> ChannelChoice:
    """Those of `--channels`, or else all that the domains have. Domains of one channel each always fit each other."""
    held = {domain.name: _channels_of(domain) for domain in domains}
    stored = next((names for names in held.values() if len(names) > 1), ())
    given = [str(each) for each in ([wanted] if isinstance(wanted, str | int) else wanted or ())]
    spelling = {name.casefold(): name for name in (GREY, *stored)}
    used = tuple(dict.fromkeys(spelling.get(name.casefold(), name) for name in given))
    can_be_grey = all(len(names) == 1 or names == COLOURS for names in held.values())
    if can_be_grey and stored and not used and not translator and any(len(names) == 1 for names in held.values()):
        grey = ", ".join(domain for domain, names in held.items() if len(names) == 1)
        warn_once(f"{grey}: has no colours, so the other domains' pictures are taken as grey too.")
        return ONE_CHANNEL
    if can_be_grey and (used == (GREY,) or (not used and translator) or (not stored and used in ((), ("0",)))):
        return ONE_CHANNEL

    choice = ChannelChoice(used or stored, stored)
    have = ", and ".join(f"{domain} has {in_words(names)}" for domain, names in held.items())
    if translator and len(choice.used) > 1:
        raise UserError(f"A translator takes one channel, and {have}. Pick one, as in --channels {choice.used[0]}.")
    fits = bool(stored) and all(choice.positions(names) is not None for names in held.values())
    offer = f"--channels {GREY if can_be_grey else _shared(held, stored)}"
    if used and not fits:
        raise UserError(f"--channels {' '.join(used)}: {have}. Give their names, or numbers from 0, as in {offer}.")
    if not used and (not fits or {len(names) for names in held.values()} != {len(stored)}):
        raise UserError(f"The domains' channels differ: {have}. Pick some by name or by number, as in {offer}.")
    return choice


def _channels_of(domain: Domain) -> tuple[str, ...]:
    cases = domain.part("train") or domain.cases
    first = cases[0]
    if len(first.images) > 1:
        return first.channels or numbered(len(first.images))
    sample = cases[:: 1 + len(cases) // SAMPLED_PICTURES] if is_picture(first.image) else [first]
    return Counter(names_of(case.read(None)) for case in sample).most_common(1)[0][0]


def _shared(held: Mapping[str, Sequence[str]], stored: Sequence[str]) -> str:
    """A choice that fits all domains: by name if they have any in common, and else by number."""
    fewest = min(map(len, held.values()))
    named = [n for n in stored if all(ChannelChoice((n,), tuple(stored)).positions(each) for each in held.values())]
    return " ".join(f'"{name}"' if " " in name else name for name in named[:fewest] or numbered(fewest))
