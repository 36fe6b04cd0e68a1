"""What a bug report needs, in one archive."""

import io
import json
import re
import subprocess
import sys
import tarfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import IO

from enforcer.config.describe import describe
from enforcer.config.load import load
from enforcer.daemon.views import PRIVATE
from enforcer.doctor import Finding, daemon_status
from enforcer.errors import EnforcerError


def _without_hooks(text: bytes) -> bytes:
    return re.sub(rb"(\bhook \w+:) .*", rb"\1 ...", text)


def write_bundle(target: IO[bytes], findings: list[Finding], config: str | None) -> None:
    """Without environments, command lines and hooks, any of which can hold a secret."""
    status = json.loads(
        json.dumps(daemon_status()),
        object_hook=lambda o: {k: v for k, v in o.items() if k not in PRIVATE},
    )
    parts = {
        "version": f"enforcer {version('enforcer')}\nPython {sys.version}\n".encode(),
        "doctor.json": json.dumps([each._asdict() for each in findings], indent=1).encode(),
        "inspect.json": json.dumps(status, indent=1).encode(),
    }
    paths = ["/proc/version", "/proc/meminfo", "/proc/vmstat", "/proc/swaps", "/etc/os-release"]
    with suppress(EnforcerError):
        parts["rules"] = _without_hooks("\n".join(describe(load(config))).encode())
    for path in paths:
        with suppress(OSError):
            parts[path.lstrip("/")] = Path(path).read_bytes()
    with suppress(OSError, subprocess.TimeoutExpired):
        journal = ["journalctl", "--no-pager", "--unit=enforcer", "--lines=2000"]
        parts["log"] = _without_hooks(
            subprocess.run(journal, capture_output=True, timeout=30).stdout
        )
    with tarfile.open(fileobj=target, mode="w:gz") as archive:
        for name, content in parts.items():
            entry = tarfile.TarInfo(f"enforcer-doctor/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
