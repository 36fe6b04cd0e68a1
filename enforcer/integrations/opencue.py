"""OpenCue's conventions."""

import os
import pwd
from collections.abc import Mapping
from contextlib import suppress

from enforcer.policy.causes import OFFENCES, Cause

#: As a frame's exit status or fatal signal, it has Cuebot retry the frame with more memory.
MEMORY_FAILURE = 33
#: The variable that every process of a frame inherits, and no other has.
FRAME_ID = "CUE_FRAME_ID"

# RQD does not append to its log, so whatever is added before its footer is overwritten.
# The log is opened first, because a retry renames it.
_APPEND = """
echo 0 >/proc/self/oom_score_adj
[ -f "$1" ] && [ ! -L "$1" ] && exec 3>>"$1" 4<"$1" || exit
for _ in $(seq 100); do
    tail -c 4096 /dev/fd/4 | grep -q 'RenderQ Job Complete' && break
    sleep 0.1
done
tail -c 1000000 /dev/fd/4 | grep -qF "($2)" || cat >&3
"""


def is_memory_failure(cause: str | None) -> bool:
    """Cuebot retries those without end, so one that more memory cannot help must not be one."""
    return cause in OFFENCES and cause != Cause.MAX


def log_path(env: Mapping[str, str]) -> str | None:
    folder, job, frame = (env.get(key) for key in ("CUE_LOG_PATH", "CUE_JOB", "CUE_FRAME"))
    if not (folder and job and frame and folder.startswith("/")) or "/" in job + frame:
        return None
    return f"{folder}/{job}.{frame}.rqlog"[:4096]


def append_to_log(path: str, uid: int, task_id: str, text: str) -> None:
    """As the frame's user, unless the log already names the task. Blocks."""
    import subprocess

    with suppress(KeyError, OSError, subprocess.TimeoutExpired):
        user = pwd.getpwuid(uid)
        subprocess.run(
            ["/bin/sh", "-c", _APPEND, "sh", path, task_id],
            input=text.encode(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            user=uid,
            group=user.pw_gid,
            extra_groups=os.getgrouplist(user.pw_name, user.pw_gid),
            timeout=60,
        )
