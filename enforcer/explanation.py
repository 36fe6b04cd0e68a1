"""Tells a task's owner what happened to it, from its receipt."""

import re

from enforcer.policy.causes import EVICTIONS, OFFENCES, Cause
from enforcer.protocol import Message
from enforcer.units import MIB, format_duration, format_size, printable

_HELD = "it held {demand} against a reservation of {reserved}"
_WHY = {
    Cause.POOL: _HELD + ", and pool {pool} ({limit}) ran out of memory",
    Cause.HOST: _HELD + ", and the host's available memory reached its floor ({limit})",
    Cause.MAX: _HELD + ", and passed its max of {limit}",
    Cause.OVERBOARD: _HELD + ", and passed its overboard limit of {limit}",
    Cause.LAST_LINE: _HELD + ", and ran into the last line of pool {pool} ({limit})",
    Cause.KERNEL: _HELD + ", and the kernel's OOM killer fired, which enforcer should prevent",
    Cause.BACKFILL: "it ran as backfill on {demand} of lent memory, which was needed back",
    Cause.UNBACKED: "it held {demand} of its {reserved}, which overbooked pool {pool} lacked",
    Cause.BYSTANDER: "memory outside any task pushed the host under its floor ({limit})",
    Cause.TIMEOUT: "pool {pool} ({limit}) had no room for {reserved} within {waited}",
    Cause.CANCELLED: "a user cancelled it",
    Cause.ABANDONED: "the process that started it has gone",
}


def leak(forecast: Message) -> str:
    rate, left = (
        format_size(forecast["bytes_per_s"] * 60),
        format_duration(forecast["seconds_left"]),
    )
    who = forecast["process"]
    grower = printable(f"{who['name']} (pid {who['pid']})") if who else "it"
    return f"{grower} grows by {rate} a minute; about {left} is left"


def reason(receipt: Message) -> str:
    verdict = receipt["verdict"] or receipt["would_be"]
    return _WHY[verdict["cause"]].format(
        demand=format_size(verdict["demand_bytes"]),
        limit=format_size(verdict["limit_bytes"]),
        reserved=format_size(receipt["requested_bytes"]),
        waited=format_duration(receipt["waited_s"]),
        pool=receipt["pool"],
    )


def _lines(receipt: Message) -> list[str]:
    verdict = receipt["verdict"] or receipt["would_be"]
    cause, more = verdict["cause"], verdict["next_memory_bytes"]
    fate = "killed" if cause in OFFENCES else "evicted" if cause in EVICTIONS else "stopped"
    if cause == Cause.TIMEOUT:
        fate = "not admitted"
    fate = f"was {fate}" if receipt["verdict"] else f"would have been {fate}"
    lines = [f"task {receipt['name']} ({receipt['id']}) {fate}:", f"  {reason(receipt)}"]
    if receipt.get("leak"):
        lines.append(f"  it had been warned: {leak(receipt['leak'])}")
    if processes := verdict["processes"]:
        each = (f"{p['name']} (pid {p['pid']}) {format_size(p['bytes'])}" for p in processes)
        lines.append(f"  top consumers in the task: {', '.join(each)}")
    if rivals := verdict["rivals"]:
        each = (
            f"{r['name']} {format_size(r['used_bytes'])} of {format_size(r['reserved_bytes'])}"
            for r in rivals
        )
        lines.append(f"  top consumers beside it: {', '.join(each)}")
    if receipt["state"] == "stuck":
        lines.append("  it will not die: it is stuck in the kernel, and its memory stays booked")
    if cause in OFFENCES and more:
        lines.append(f"  next time, ask for more: --memory {more // MIB}M")
        if cause == Cause.OVERBOARD:
            lines[-1] += ", which also raises the overboard limit"
    elif cause in OFFENCES:
        most = "a higher --max (or class max)" if cause == Cause.MAX else "a larger pool or host"
        lines.append(f"  more --memory cannot help: unless it leaks, it needs {most}")
    elif cause in EVICTIONS:
        lines.append("  it did nothing wrong: run it again with the same --memory")
    elif cause == Cause.TIMEOUT:
        lines.append("  try a longer --wait, or less --memory")
    return [printable(line) for line in lines]


def explain(receipt: Message) -> str:
    """For a receipt that has a verdict, or one that was held back."""
    return "\n".join(map(_fold, _lines(receipt)))


def on_one_line(receipt: Message) -> str:
    title, *facts = _lines(receipt)
    return f"{title} {'; '.join(fact.strip() for fact in facts)}"


def _fold(line: str) -> str:
    """To 80 columns, breaking only after a clause."""
    rows = [""]
    for clause in re.split(r"(?<=[,:;]) ", line):
        if rows[-1] and len(rows[-1]) + len(clause) >= 80:
            rows.append("   ")
        rows[-1] += f" {clause}" if rows[-1] else clause
    return "\n".join(rows)
