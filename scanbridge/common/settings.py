"""The settings that a training depends on, read from its config: every value that the trainer refers to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

Settings = dict[str, Any]

TRAINER = "train#trainer"


def settings_of(config: Mapping[str, Any]) -> Settings:
    """By id, such as `train#sampler#foreground_share`, each value that the trainer reaches through references.

    References are not followed through the ids that the config lists as `not_settings`.
    """
    values, settings, pending = dict(_leaves(config)), {}, [TRAINER]
    while pending:
        wanted = pending.pop()
        for name in [name for name in values if f"{name}#".startswith(f"{wanted}#")]:
            value = values.pop(name)
            given = values.get(f"_given_{name}")  # as `Workflow` hands a value over
            value = given() if given else value
            if wanted not in config["not_settings"] and (value is None or isinstance(value, bool | int | float | str)):
                settings[name] = value
                if isinstance(value, str) and not given:
                    pending += re.findall(r"@([\w#]+)", value.replace("::", "#"))
    return settings


def _leaves(content: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(content, Mapping | list | tuple):
        yield prefix.removesuffix("#"), content
        return
    for key, value in content.items() if isinstance(content, Mapping) else enumerate(content):
        yield from _leaves(value, f"{prefix}{key}#")


def numbers_of(settings: Settings) -> Settings:
    """Only the numbers and switches, which can hold neither a path nor code."""
    return {name: value for name, value in sorted(settings.items()) if isinstance(value, bool | int | float)}


def first_change(stored: Settings, current: Settings, same_release: bool) -> str | None:
    """One difference in words. Another release wires its configs differently, so only numbers in both count then."""
    names = (
        [*stored, *current] if same_release else [name for name in numbers_of(stored) if name in numbers_of(current)]
    )
    for name in names:
        if stored.get(name) != current.get(name):
            return f"{name} {stored.get(name, 'unset')}, not {current.get(name, 'unset')}"
    return None
