"""Slurm's conventions."""

import os
import re
from contextlib import suppress


def memory_of(job_cgroup: str) -> str | None:
    """The job's request on this node, from the controller: its variables can be forged. Blocks."""
    import subprocess

    if not (job := re.fullmatch(r"job_([0-9]+)", os.path.basename(job_cgroup))):
        return None
    command = ["squeue", "--noheader", f"--jobs={job[1]}", "--Format=JobID:20,tres-alloc:400"]
    with suppress(OSError, subprocess.TimeoutExpired):
        answer = subprocess.run(command, capture_output=True, text=True, timeout=20).stdout
        # The first job of an array answers for all of them.
        row = re.search(rf"(?m)^{job[1]} +(\S+)", answer)
        granted = dict(re.findall(r"(\w+)=([^,]+)", row[1] if row else ""))
        if memory := re.fullmatch(r"([0-9.]+)([KMGTP])", granted.get("mem", "")):
            return f"{float(memory[1]) / int(granted.get('node', 1)):.6f}{memory[2]}"
    return None
