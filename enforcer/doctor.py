"""Looks at a host for whatever would weaken or fight enforcer."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from enforcer.client import Client, EnforcerError
from enforcer.config.load import load
from enforcer.daemon import site
from enforcer.kernel import bpf
from enforcer.protocol import Message
from enforcer.units import format_size

_KILLERS = {
    "systemd-oomd": "systemctl disable --now systemd-oomd.socket systemd-oomd",
    "oomd": "systemctl disable --now oomd",
    "earlyoom": "systemctl disable --now earlyoom",
    "nohang": "systemctl disable --now nohang",
}
_SLURM = {
    "cgroup.conf": (r"(?im)^\s*(Constrain(?:RAM|Swap)Space)\s*=\s*(?:yes|true|1)", "set %s=no"),
    "slurm.conf": (r"(?im)^[^#\n]*(?<!No)(OverMemoryKill)", "remove %s"),
}


class Finding(NamedTuple):
    #: "ok", "warn" or "fail".
    level: str
    subject: str
    found: str
    fix: str = ""


def daemon_status() -> Message | None:
    with suppress(EnforcerError):
        return Client(patience_s=5).inspect()
    return None


def _kernel() -> Iterator[Finding]:
    release = os.uname().release
    series = tuple(map(int, re.findall(r"\d+", release)[:2]))
    if series < (5, 14):
        yield Finding(
            "fail", "kernel", f"{release} cannot kill a cgroup whole", "use 5.15 or later"
        )
    elif series < (5, 19):
        lacks = "may lack memory.reclaim, so removed cgroups can pile up"
        yield Finding("warn", "kernel", f"{release} {lacks}", "use 5.19 or later")
    else:
        yield Finding("ok", "kernel", release)


def _cgroups() -> Finding:
    try:
        top = site.mount()
    except EnforcerError as error:
        return Finding("fail", "cgroups", error.problem, error.fix)
    if os.statvfs(top).f_flag & os.ST_RDONLY:
        return Finding("fail", "cgroups", f"{top} is read-only", "mount it writable")
    return Finding("ok", "cgroups", f"v2 with the memory controller, at {top}")


def _tier(status: Message | None, usable: bool) -> Finding:
    if status and status["tier"] == "bpf":
        return Finding("ok", "tier", "bpf")
    if not usable:
        return Finding("fail", "tier", "none", "fix the cgroups first")
    if not os.path.exists("/sys/kernel/btf/vmlinux"):
        fix = "use a kernel built with CONFIG_DEBUG_INFO_BTF"
        return Finding("warn", "tier", "events: the kernel has no BTF", fix)
    if os.geteuid():
        return Finding("warn", "tier", "events" if status else "unknown", "run this as root")
    try:
        bpf.Programs()  # Watches nothing, and is unloaded when this process ends.
    except OSError as error:
        why = str(error)
        fix = "install libbpf1" if "libbpf" in why else "grant CAP_BPF, CAP_PERFMON and CAP_SYSLOG"
        return Finding("warn", "tier", f"events: {why}", fix)
    if status:
        fix = "remove bpf = false, or grant the daemon CAP_BPF, CAP_PERFMON and CAP_SYSLOG"
        return Finding("warn", "tier", "events, though BPF loads here", fix)
    return Finding("ok", "tier", "bpf")


def _swap(usable: bool) -> Finding:
    if not (total := psutil.swap_memory().total):
        return Finding("ok", "swap", "none")
    if usable and "swapaccount=0" in Path("/proc/cmdline").read_text():
        found = "on and unaccounted, so a runaway can fill it unseen"
        return Finding("warn", "swap", found, "boot with swapaccount=1")
    return Finding(
        "ok", "swap", f"{format_size(total)}; tasks get none unless their class allows it"
    )


def _rivals() -> Iterator[Finding]:
    for each in psutil.process_iter(["name"]):
        name = each.info["name"]
        if name in _KILLERS:
            yield Finding(
                "warn", name, "it runs, and may kill an honest task first", _KILLERS[name]
            )
        with suppress(psutil.Error):
            if name == "raylet" and each.environ().get("RAY_memory_monitor_refresh_ms") != "0":
                fix = "start Ray with RAY_memory_monitor_refresh_ms=0"
                yield Finding(
                    "warn", "Ray", "its memory monitor is on, and kills the newest task", fix
                )
    folder = Path(os.environ.get("SLURM_CONF", "/etc/slurm/slurm.conf")).parent
    for file, (pattern, fix) in _SLURM.items():
        with suppress(OSError):
            for key in re.findall(pattern, (folder / file).read_text(errors="replace")):
                yield Finding(
                    "warn", "Slurm", f"{key} stops jobs borrowing", f"{fix % key} in {file}"
                )


def examine(config: str | None) -> list[Finding]:
    status, cgroups = daemon_status(), _cgroups()
    usable = cgroups.level == "ok"
    findings = [*_kernel(), cgroups, _tier(status, usable), _swap(usable)]
    try:
        findings.append(Finding("ok", "limit files", ", ".join(load(config).files) or "none"))
    except EnforcerError as error:
        findings.append(Finding("fail", "limit files", error.problem, error.fix))
    if status:
        findings.append(Finding("ok", "daemon", f"answers, with {len(status['tasks'])} tasks"))
    else:
        findings.append(Finding("warn", "daemon", "does not answer", "systemctl start enforcer"))
    return findings + (list(dict.fromkeys(_rivals())) or [Finding("ok", "other killers", "none")])
