"""The report as one HTML page that loads nothing else."""

import time
from collections import Counter
from html import escape

from enforcer.cli import report_text
from enforcer.cli.table import clip
from enforcer.protocol import Message
from enforcer.units import format_size

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .7rem; border-bottom: 1px solid #ddd; text-align: left }
.figure { text-align: right } th { text-transform: capitalize }
svg { width: 100%; font-size: 12px } pre { background: #f4f4f4; padding: 1rem; overflow: auto }
.key { display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 1em }
"""
_KILLS = {
    "would_be": ("would have been killed", "#e08a00"),
    "enforced": ("killed by enforcer", "#1f5fa8"),
    "kernel": ("killed by the kernel", "#b3261e"),
}
_SIZES = {
    "mean_reserved_bytes": ("reserved", "#b8c7da"),
    "mean_peak_bytes": ("mean peak", "#1f5fa8"),
}
PERIODS, WIDTH = 28, 900


def _legend(series: dict[str, tuple[str, str]]) -> str:
    keys = (f'<i class="key" style="background:{c}"></i>{label}' for label, c in series.values())
    return f"<p>{''.join(keys)}</p>"


def _rect(x: float, y: float, width: float, height: float, colour: str) -> str:
    return (
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'
    )


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _kills_plot(report: Message) -> str:
    first, last = int(report["since"] // 3600), int(time.time() // 3600)
    counts: Counter[tuple[int, str]] = Counter()
    for hour in report["kills_by_hour"]:
        period = min(PERIODS - 1, (hour["hour"] - first) * PERIODS // (last - first + 1))
        counts.update({(period, kind): hour[kind] for kind in _KILLS})
    top, step = max([1, *counts.values()]), (WIDTH - 50) / PERIODS
    parts = [_text(40, 20, str(top), "end"), _text(40, 130, "0", "end")]
    parts.append(_rect(50, 130, WIDTH - 50, 1, "#777"))
    for (period, kind), count in counts.items():
        x, height = 50 + step * (period + list(_KILLS).index(kind) / 4), 120 * count / top
        parts.append(_rect(x, 130 - height, step / 4, height, _KILLS[kind][1]))
    began = time.strftime("%Y-%m-%d %H:%M", time.localtime(report["since"]))
    parts += [_text(50, 146, began), _text(WIDTH, 146, "now", "end")]
    return f'{_legend(_KILLS)}<svg viewBox="0 0 {WIDTH} 150">{"".join(parts)}</svg>'


def _classes_plot(report: Message) -> str:
    classes, parts = report["classes"][: report_text.SHOWN], []
    top = max([1, *(each[key] for each in classes for key in _SIZES)])
    for row, each in enumerate(classes):
        parts.append(_text(230, 30 * row + 17, clip(f"{each['user']}: {each['class']}", 34), "end"))
        for line, (key, (_, colour)) in enumerate(_SIZES.items()):
            y, width = 30 * row + 12 * line, (WIDTH - 300) * each[key] / top
            parts += [
                _rect(240, y, width, 11, colour),
                _text(245 + width, y + 10, format_size(each[key])),
            ]
    return f'{_legend(_SIZES)}<svg viewBox="0 0 {WIDTH} {30 * len(classes)}">{"".join(parts)}</svg>'


def _table(header: str, rows: list[list[str]], left: int) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(
            f'<{tag} class="{"figure" * (n >= left)}">{escape(cell)}</{tag}>'
            for n, cell in enumerate(cells)
        )

    names = [name.lower().replace("_", " ") for name in header.split()]
    return f"<table>{line('th', names)}{''.join(line('td', row) for row in rows)}</table>" * bool(
        rows
    )


def as_html(report: Message, since: str) -> str:
    entries = (
        "\n\n".join(report_text.suggestions(report)) or "# None: reservations are about right."
    )
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8"><title>enforcer report</title>',
            '<meta name="viewport" content="width=device-width">',
            f"<style>{_STYLE}</style><h1>enforcer report</h1>",
            f"<p>{'<br>'.join(map(escape, report_text.headlines(report, since)))}</p>",
            "<h2>Kills</h2>",
            _kills_plot(report),
            _table(report_text.INCIDENT_HEADER, report_text.incident_rows(report, 40)[:50], 5),
            "<h2>Reserved against used</h2>",
            _classes_plot(report),
            _table(report_text.CLASS_HEADER, report_text.class_rows(report, 40), 2),
            f"<h2>Suggested limit-file entries</h2><pre>{escape(entries)}</pre></html>\n",
        ]
    )
