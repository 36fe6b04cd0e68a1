"""Aligned columns."""

from collections.abc import Sequence

from enforcer.units import printable


def clip(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 1] + "~"


def table(header: str, rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """The first `left` columns are text, and the rest figures. Cells must be printable."""
    cells = [header.split(), *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    line = " ".join(f"%{-width if n < left else width}s" for n, width in enumerate(widths))
    return [(line % tuple(row)).rstrip() for row in cells]
