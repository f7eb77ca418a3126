"""The report's and the model card's templates, in which users' text stays text."""

from __future__ import annotations

import re
from typing import Any

import jinja2

from scanbridge.common.wording import plain


def markdown(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(str(text).split()))


def render(template: str, **values: Any) -> str:
    """HTML is escaped throughout. Markdown templates pass users' text through the `markdown` filter."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("scanbridge"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: plain(value) if isinstance(value, float) else value,
    )
    environment.filters.update(markdown=markdown, plain=plain)
    return environment.get_template(template).render(**values)
