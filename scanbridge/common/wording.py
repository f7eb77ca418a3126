"""Phrases that many messages share."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal


def plain(value: float, digits: int | None = None) -> str:
    """A number without an exponent, such as 16540 or 0.00005. `digits` is how many significant ones to keep."""
    return format(Decimal(f"{value:.{digits}g}" if digits else str(value)), "f")


def times(values: Sequence[float]) -> str:
    return " × ".join(plain(value, 4) for value in values)


def by_channel(names: Sequence[str], texts: Sequence[str]) -> str:
    """One text for each channel, with their names only where the texts differ."""
    if len(set(texts)) == 1:
        return texts[0]
    return "; ".join(f"{text} ({name})" for name, text in zip(names, texts, strict=True))
