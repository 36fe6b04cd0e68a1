"""Draws the pool over time, one panel for each way of running it, as SVG."""

from collections.abc import Mapping

from enforcer.simulator.world import Result
from enforcer.units import format_duration, format_size

_WIDTH, _PANEL, _LEFT, _TOP, _GAP = 860, 130, 60, 60, 50


def _panel(title: str, result: Result, capacity: int, span_s: float, top: int) -> str:
    def outline(column: int) -> str:
        points, height = [], 0.0
        for sample in (*result.samples, (result.makespan_s, 0, 0)):
            x = _LEFT + sample[0] / span_s * _WIDTH
            points.append(f"{x:.1f},{top + _PANEL - height:.1f}")
            height = min(sample[column] / capacity, 1) * _PANEL
            points.append(f"{x:.1f},{top + _PANEL - height:.1f}")
        return " ".join(points)

    summary = f"{format_duration(result.makespan_s)}, {result.kills} kills"
    ticks = (
        f'<text x="{_LEFT + n * _WIDTH / 4}" y="{top + _PANEL + 16}" text-anchor="middle">'
        f"{format_duration(span_s * n / 4)}</text>"
        for n in range(5)
    )
    return (
        f'<text x="{_LEFT}" y="{top - 8}"><tspan font-weight="bold">{title}</tspan>'
        f": {summary}</text>"
        f'<polygon points="{outline(2)}" fill="#c9d7e8"/>'
        f'<polygon points="{outline(1)}" fill="#1f5fa8"/>'
        f'<rect x="{_LEFT}" y="{top}" width="{_WIDTH}" height="{_PANEL}"'
        ' fill="none" stroke="#777"/>'
        f'<text x="{_LEFT - 6}" y="{top + 10}" text-anchor="end">{format_size(capacity)}</text>'
        f'<text x="{_LEFT - 6}" y="{top + _PANEL}" text-anchor="end">0</text>{"".join(ticks)}'
    )


def draw(results: Mapping[str, Result], capacity: int) -> str:
    span_s = max(result.makespan_s for result in results.values()) or 1
    panels = [
        _panel(title, result, capacity, span_s, _TOP + number * (_PANEL + _GAP))
        for number, (title, result) in enumerate(results.items())
    ]
    width, height = _WIDTH + _LEFT + 40, _TOP + len(panels) * (_PANEL + _GAP) - 20
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        ' font-family="sans-serif" font-size="13"><title>The pool over time</title>'
        '<rect width="100%" height="100%" fill="white"/>'
        f'<rect x="{_LEFT}" y="12" width="12" height="12" fill="#1f5fa8"/>'
        f'<text x="{_LEFT + 18}" y="23">in use</text>'
        f'<rect x="{_LEFT + 80}" y="12" width="12" height="12" fill="#c9d7e8"/>'
        f'<text x="{_LEFT + 98}" y="23">reserved</text>{"".join(panels)}</svg>\n'
    )
