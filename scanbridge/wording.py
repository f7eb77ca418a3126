"""Phrases that many messages share."""

from __future__ import annotations

from collections.abc import Sequence


def times(values: Sequence[float]) -> str:
    return " × ".join(f"{value:.4g}" for value in values)


def by_channel(names: Sequence[str], texts: Sequence[str]) -> str:
    """One text for each channel, with their names only where the texts differ."""
    if len(set(texts)) == 1:
        return texts[0]
    return "; ".join(f"{text} ({name})" for name, text in zip(names, texts, strict=True))
