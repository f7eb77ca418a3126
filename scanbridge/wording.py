"""Phrases that many messages share."""

from __future__ import annotations

from collections.abc import Sequence


def times(values: Sequence[float]) -> str:
    return " × ".join(f"{value:.4g}" for value in values)
