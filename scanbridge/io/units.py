"""The units of length that headers name."""

from __future__ import annotations

import re
import unicodedata

MILLIMETRES = {"m": 1e3, "dm": 100.0, "cm": 10.0, "mm": 1.0, "um": 1e-3, "nm": 1e-6, "pm": 1e-9}
MILLIMETRES |= {"angstrom": 1e-7, "in": 25.4}
# Other spellings, as patterns. The second μ is how ImageJ writes it.
SPELLINGS = {
    r"micron s? | micro met(er|re)s? | (μ|\\u00b5)m": "um",
    **{f"{prefix} met(er|re)s?": f"{prefix[:1]}m" for prefix in ("", "deci", "centi", "milli", "nano", "pico")},
    r"å | [aå]ngstr[oö]ms?": "angstrom",
    r"inch(es)?": "in",
}


def unit_symbol(name: str) -> str | None:
    """A key of `MILLIMETRES`, such as `um` for `Microns`. None for what is no known length, such as `pixel`."""
    name = unicodedata.normalize("NFKC", name).strip().lower()  # Unicode has two signs for micro, and two for ångström
    spelt = (symbol for pattern, symbol in SPELLINGS.items() if re.fullmatch(pattern, name, re.VERBOSE))
    return name if name in MILLIMETRES else next(spelt, None)
