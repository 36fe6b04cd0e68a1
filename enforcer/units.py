"""Sizes, durations and untrusted text, as people type and read them."""

import re
from typing import NamedTuple

from enforcer.errors import EnforcerError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
UNLIMITED = 1 << 62
LONGEST_S = 3650 * 86400

_NUMBER = r"([0-9]{1,19}(?:\.[0-9]{1,19})?|\.[0-9]{1,19})"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


class Size(NamedTuple):
    """A number of bytes, or a share of some whole."""

    fixed: int = 0
    share: float = 0.0

    def of(self, whole: int) -> int:
        return self.fixed + int(self.share * whole)

    def __str__(self) -> str:
        return f"{self.share * 100:g}%" if self.share else format_size(self.fixed)


def parse_size(value: object) -> Size:
    """Reads `512M`, `1.5GiB`, `2 gb`, `5%` or a number of bytes. All units are binary."""
    found = re.fullmatch(_NUMBER + r"\s*(?:([kmgtp])(?:i?b|i)?|(%)|b|)", str(value).strip().lower())
    if found:
        number, unit, percent = found.groups()
        if percent and float(number) <= 100:
            return Size(share=float(number) / 100)
        scale = 1024 ** ("kmgtp".index(unit) + 1) if unit else 1
        if found[0] == number and 0 < float(number) < 64 * KIB:
            # Far more often a forgotten unit than a few bytes.
            raise EnforcerError(
                f"{quoted(value)} has no unit", f'write "{number}M", "{number}G" or "{number}%"'
            )
        whole_bytes = unit or "." not in number
        if not percent and whole_bytes and float(number) * scale < UNLIMITED:
            return Size(int(float(number) * scale))
    raise EnforcerError(
        f"{quoted(value)} is not a size", 'write it like "512M", "1.5G" or "5%" (at most 100%)'
    )


def parse_reservation(value: object) -> Size | None:
    """A size, or None for `auto`."""
    return None if str(value).strip().lower() == "auto" else parse_size(value)


def parse_duration(value: object) -> float:
    """Reads `90`, `90s`, `5 min`, `1.5h` or `7d` as seconds."""
    units = r"(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?|)"
    if found := re.fullmatch(_NUMBER + r"\s*" + units, str(value).strip().lower()):
        number, unit = found.groups()
        seconds = float(number) * _SECONDS[unit if unit == "ms" else unit[:1] or "s"]
        if seconds <= LONGEST_S:
            return seconds
    raise EnforcerError(
        f"{quoted(value)} is not a duration", 'write it like "30s", "5m", "2h" or "7d"'
    )


def format_size(size: float) -> str:
    """At most five characters, which `parse_size` reads back."""
    for unit in "BKMGTP":
        if abs(size) < 1024:
            return f"{size:.{int(abs(size) < 99.95)}f}".removesuffix(".0") + (unit if size else "")
        size /= 1024
    return "max"


def format_duration(seconds: float) -> str:
    for unit in "dhm":
        if seconds >= 2 * _SECONDS[unit]:
            return f"{seconds / _SECONDS[unit]:.1f}".removesuffix(".0") + unit
    return f"{seconds:.1f}".removesuffix(".0") + "s"


def printable(text: str) -> str:
    """Spells out whatever a terminal or a log would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(value: object) -> str:
    text = str(value)
    return '"' + printable(text[:60]) + ('..."' if len(text) > 60 else '"')
