"""The live view of `enforcer inspect --watch`."""

import os
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import NoReturn

import click

from enforcer.cli.table import clip
from enforcer.errors import NoDaemon
from enforcer.protocol import Message
from enforcer.units import MIB, format_duration, format_size

BAR, WIDTH = 24, 80
PERIOD_S = 1.0
#: The trend is taken over this many frames.
TREND = 10


def _bar(task: Message) -> str:
    used, reserved = task["used_bytes"], task["reserved_bytes"]
    whole = max(task["granted_bytes"], used, reserved, 1)
    own, loan, idle = (
        round(BAR * size / whole) for size in (min(used, reserved), used, max(used, reserved))
    )
    parts = (("#" * own, "green"), ("+" * (loan - own), "yellow"), ("-" * (idle - loan), "blue"))
    return "".join(click.style(text, colour) for text, colour in parts) + " " * int(BAR - idle)


def _trend(task: Message, earlier: Message | None, seconds: float) -> str:
    if task["leak"]:
        return click.style(f"LEAK {format_duration(task['leak']['seconds_left'])}", "red")
    change = task["used_bytes"] - earlier["used_bytes"] if earlier else 0
    if task["state"] != "running" or abs(change) < MIB:
        return "" if task["state"] == "running" else str(task["state"])
    return f"{'+' if change > 0 else '-'}{format_size(abs(change) / seconds)}/s"


def frame(status: Message, earlier: Message, seconds: float, height: int) -> list[str]:
    head = [
        f"pool {clip(pool['name'], 12)}: {format_size(pool['used_bytes'])} used,"
        f" {format_size(pool['reserved_bytes'])} reserved of {format_size(pool['capacity_bytes'])};"
        f" {format_size(pool['borrowed_bytes'])} on loan, {pool['waiting']} waiting"
        for pool in status["pools"]
    ]
    tail = [
        f"waiting: {clip(task['name'], 20)} wants {format_size(task['requested_bytes'])}"
        for task in status["waiting"][:3]
    ]
    for each in status["decisions"][-5:]:
        when = time.strftime("%H:%M:%S", time.localtime(each["at"]))
        tail.append(clip(f"{when} {each['what']} {each['name']} {each.get('why', '')}", WIDTH))
    tasks = sorted(status["tasks"], key=lambda task: (-task["borrowed_bytes"], -task["used_bytes"]))
    room = max(1, height - len(head) - len(tail) - 5)
    before = {task["id"]: task for task in earlier["tasks"]}
    legend = "#own +loan -idle grant"
    rows = [f"{'NAME':<16} [{legend:<{BAR}}] {'USED':>5} {'RESV':>5} {'GRANT':>5} TREND"]
    for task in tasks[:room]:
        sizes = (format_size(task[f"{key}_bytes"]) for key in ("used", "reserved", "granted"))
        figures = " ".join(f"{size:>5}" for size in sizes)
        trend = _trend(task, before.get(task["id"]), seconds)
        rows.append(f"{clip(task['name'], 16):<16} [{_bar(task)}] {figures} {trend}".rstrip())
    rows += [f"and {len(tasks) - room} more"] * (len(tasks) > room)
    return [*head, "", *rows, "", *tail]


def watch(read: Callable[[], Message], render: Callable[[Message], str] | None) -> NoReturn:
    """On a terminal it redraws; in a pipe, frames follow one another."""
    redraw = sys.stdout.isatty() and not render
    colour = redraw and not os.environ.get("NO_COLOR")
    seen = deque([(time.monotonic(), read())], maxlen=TREND)
    trouble = ""
    while True:
        (then, earlier), (now, status) = seen[0], seen[-1]
        if render:
            text = render(status)
        else:
            height = shutil.get_terminal_size().lines if redraw else sys.maxsize
            text = "\n".join([*frame(status, earlier, now - then, height), trouble])
        text = text if colour else click.unstyle(text)
        print("\x1b[H\x1b[J" * redraw + text, end="" if redraw else "\n", flush=True)
        time.sleep(PERIOD_S)
        try:
            seen.append((time.monotonic(), read()))
            trouble = ""
        except NoDaemon:
            trouble = "no daemon answers; this is the last that it said"
