"""Aligned columns."""

import textwrap
from collections.abc import Sequence

from enforcer.units import printable


def clip(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 1] + "~"


def wrap(line: str, indent: int = 4) -> str:
    """To 80 columns."""
    if len(line) <= 80:
        return line
    return textwrap.fill(line, 80, subsequent_indent=" " * indent, break_on_hyphens=False)


def table(header: str, rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """The first `left` columns are text, and the rest figures. Cells must be printable."""
    cells = [header.split(), *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    line = " ".join(f"%{-width if n < left else width}s" for n, width in enumerate(widths))
    return [(line % tuple(row)).rstrip() for row in cells]
