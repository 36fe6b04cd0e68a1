"""The report's words and tables."""

import glob
import json
import re
import time

from enforcer.cli.table import clip, table, wrap
from enforcer.protocol import Message
from enforcer.units import MIB, format_size

CLASS_HEADER = "USER CLASS RUNS RESERVED MEAN_PEAK MAX_PEAK SUGGESTED"
INCIDENT_HEADER = "WHEN TASK NAME ENFORCER KERNEL RESV PEAK"
SHOWN = 15


def headlines(report: Message, since: str) -> list[str]:
    kills = report["kills"]
    lines = [f"{report['attempts']:,} attempts ended in the last {since}."]
    if report["reserved_byte_s"]:
        share = report["peak_byte_s"] / report["reserved_byte_s"]
        lines[0] += f" At their peaks they used {share:.0%} of what they reserved."
    lines.append(f"enforcer killed {kills['enforced']}, and would have killed {kills['would_be']}.")
    lines.append(
        f"The kernel killed in {kills['kernel']} tasks, of which enforcer"
        f" would have spared {kills['kernel'] - kills['both']}."
    )
    return lines


def class_rows(report: Message, width: int) -> list[list[str]]:
    keys = ("mean_reserved_bytes", "mean_peak_bytes", "max_peak_bytes", "suggested_bytes")
    return [
        [
            *(clip(each["user"], width // 2), clip(each["class"], width), str(each["attempts"])),
            *(format_size(each[key]) if each[key] is not None else "-" for key in keys),
        ]
        for each in report["classes"]
    ]


def incident_rows(report: Message, width: int) -> list[list[str]]:
    rows = []
    for each in report["incidents"]:
        ours = "-" if each["outcome"] in ("finished", "kernel") else each["outcome"]
        ours = f"would: {each['would_be']}" if each["would_be"] else ours
        when = time.strftime("%m-%d %H:%M", time.localtime(each["ended_at"]))
        row = [
            when,
            each["id"],
            clip(each["name"], width),
            ours,
            "killed" if each["oom_kills"] else "-",
        ]
        rows.append([*row, format_size(each["reserved_bytes"]), format_size(each["peak_bytes"])])
    return rows


def suggestions(report: Message) -> list[str]:
    """Limit-file entries for the classes whose reservations are a quarter or more off."""
    entries: dict[str, str] = {}
    for each in report["classes"]:
        size, kind = each["suggested_bytes"], each["class"]
        if not size or 0.75 < size / max(each["mean_reserved_bytes"], 1) < 1.33:
            continue
        if not kind.isprintable():
            continue
        name = re.sub(r"[^A-Za-z0-9_.-]+", "-", f"{each['user']}-{kind}").strip("_.-")[:64]
        patterns = {"user": str(each["uid"]), "class": glob.escape(kind)}
        lines = [
            f"match.{key} = {json.dumps(text, ensure_ascii=False)}"
            for key, text in patterns.items()
        ]
        if each.get("configured"):
            # An entry of the same name merges with it, and holds for all of its users.
            name, lines = kind, []
            size = max(c["suggested_bytes"] or 0 for c in report["classes"] if c["class"] == kind)
        entry = ["[[class]]", f'name = "{name}"', *lines, f'memory = "{size // MIB}M"']
        entries.setdefault(name, "\n".join(entry))
    return list(entries.values())


def as_text(report: Message, since: str) -> str:
    lines = [*map(wrap, headlines(report, since))]
    if rows := incident_rows(report, 16)[:SHOWN]:
        lines += ["", *table(INCIDENT_HEADER, rows, 5)]
    if rows := class_rows(report, 20)[:SHOWN]:
        lines += ["", *table(CLASS_HEADER, rows, 2)]
    if entries := suggestions(report)[:SHOWN]:
        lines += [
            "",
            "# Suggested, for tasks that name no size of their own:",
            "\n\n".join(entries),
        ]
    return "\n".join(lines)
