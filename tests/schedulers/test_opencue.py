"""The real RQD, with the shipped limit file."""

import json
import os
import pwd
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.guest.harness import BUILD, MIB, ROOT, processes, until

LIMITS = (ROOT / "cgroups/opencue.toml").read_text()
LIMITS += '[[class]]\nname = "capped"\nmax = "150M"\nmatch.env.CUE_LAYER = "capped"\n'
RQD_CONFIG = """[Override]
OVERRIDE_CUEBOT=127.0.0.1
CUEBOT_GRPC_PORT=8443
RQD_GRPC_PORT=8444
RQD_NETWORK_INTERFACE=lo
OVERRIDE_HOSTNAME=guest
OVERRIDE_CORES=16
RQD_BECOME_JOB_USER={su}
"""
MEMORY_FAILURE, ORDINARY_FAILURE, SUCCESS = (1, 33), (1, 9), (0, 0)


class Farm:
    def __init__(self, su):
        self.su, self._reports = su, {}
        python = BUILD / "rqd/bin/python"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self._cuebot = subprocess.Popen([python, Path(__file__).with_name("cuebot.py")], **pipes)
        self._cuebot.stdout.readline()
        Path("/run/rqd.conf").write_text(RQD_CONFIG.format(su=su))
        env = os.environ | {"RQD_CONFIG_FILE": "/run/rqd.conf"}
        with open("/run/rqd.log", "w") as log:
            command = [python, "-m", "rqd", "--nimbyoff"]
            self._rqd = subprocess.Popen(command, env=env, stdout=log, stderr=log, cwd="/")
        until(lambda: "RQD Started" in Path("/run/rqd.log").read_text(), 120)

    def launch(self, frame, mib, command, layer="comp"):
        here, user = os.getcwd(), pwd.getpwnam("artist")
        names = {"FRAME_ID": frame, "JOB": "shot", "LAYER": layer, "FRAME": frame, "USER": "artist"}
        env = {f"CUE_{key}": value for key, value in names.items()}
        env |= {"CUE_LOG_PATH": here, "CUE_MEMORY": str(mib * 1024), "CUE_THREADABLE": "0"}
        fields = {"frame_id": frame, "frame_name": frame, "job_name": "shot", "log_dir": here}
        fields |= {"user_name": "artist", "uid": user.pw_uid, "gid": user.pw_gid, "num_cores": 100}
        fields |= {"command": f"cd {here}; PATH={BUILD}:$PATH; {command}", "environment": env}
        print(json.dumps(fields | {"ignore_nimby": True}), file=self._cuebot.stdin)

    def report(self, frame):
        while frame not in self._reports:
            name, *outcome = json.loads(self._cuebot.stdout.readline())
            self._reports[name] = tuple(outcome)
        return self._reports.pop(frame)

    def stop(self):
        for process in (self._rqd, self._cuebot):
            process.kill()
            process.wait()


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "su"])
def farm(request):
    subprocess.run("id artist || useradd -s /bin/sh artist", shell=True, capture_output=True)
    farm = Farm(su=request.param)
    yield farm
    farm.stop()


def logged(frame, text):
    log = Path(f"shot.{frame}.rqlog")
    until(lambda: text in log.read_text(), 20, f"{text} in the log")
    return log.read_text()


def test_the_offender_is_a_memory_failure_whole_and_its_log_says_why(govern, farm):
    daemon = govern(LIMITS, capacity=700)
    farm.launch("big", 500, "id -un >who; hog grow=450 await=done")
    task = daemon.task("shot/big", 445)
    assert (task["reserved_bytes"], task["class"], task["user"]) == (
        500 * MIB,
        "shot/comp",
        "artist",
    )
    assert Path("who").read_text() == ("artist\n" if farm.su else "root\n")

    farm.launch("leak", 100, "(setsid hog hold &); hog sleep=1 grow=1500; : >next")
    assert farm.report("leak") == MEMORY_FAILURE
    assert logged("leak", "reservation of 100M").count("was killed") == 1
    # Half a line blocks RQD's reader, so the reason has to reach the log another way.
    farm.launch("mute", 100, "printf half; hog sleep=1 how=populate grow=1000; : >next")
    assert farm.report("mute") == MEMORY_FAILURE
    logged("mute", "reservation of 100M")

    assert not Path("next").exists()
    until(lambda: len(processes("hog")) == 1)
    Path("done").touch()
    assert farm.report("big") == SUCCESS


def test_what_more_memory_cannot_help_is_no_memory_failure(govern, farm):
    daemon = govern(LIMITS, capacity=500)
    farm.launch("capped", 100, "hog sleep=1 grow=300; true", layer="capped")
    assert farm.report("capped") == ORDINARY_FAILURE
    logged("capped", "cannot help")

    farm.launch("first", 400, "hog await=go grow=390")
    daemon.task("shot/first")
    farm.launch("overbooked", 300, "hog grow=200 hold; true")
    daemon.task("shot/overbooked", 195)
    Path("go").touch()
    assert farm.report("overbooked") == ORDINARY_FAILURE
    logged("overbooked", "did nothing wrong")
    assert farm.report("first") == SUCCESS


def test_orphans_go_with_their_frame(govern, farm):
    daemon = govern(LIMITS)
    farm.launch("parent", 100, "hog await=go; (setsid hog hold &); exit 0")
    daemon.task("shot/parent")
    Path("go").touch()
    assert farm.report("parent") == SUCCESS
    until(lambda: not processes("hog"))


def test_an_orphan_that_left_before_the_adoption_is_fetched_and_no_other(govern, farm):
    daemon = govern(LIMITS)
    stranger = subprocess.Popen(["sleep", "600"], env=os.environ | {"CUE_FRAME_ID": "other"})
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        farm.launch("quick", 100, "(setsid hog mark=left hold &); hog mark=up await=go")
        until(lambda: Path("left").exists() and Path("up").exists())
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    daemon.task("shot/quick")
    members = daemon.cgroup("shot/quick") / "cgroup.procs"
    until(lambda: set(processes("hog")) <= set(map(int, members.read_text().split())))
    Path("go").touch()
    assert farm.report("quick") == SUCCESS
    until(lambda: not processes("hog"))
    assert stranger.poll() is None
    stranger.kill(), stranger.wait()


def test_the_last_line_is_a_memory_failure_too(govern, farm):
    daemon = govern(LIMITS, capacity=400)
    farm.launch("fast", 100, "hog await=go how=populate grow=1000; true")
    daemon.task("shot/fast")
    time.sleep(1.5)
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        Path("go").touch()
        assert farm.report("fast") == MEMORY_FAILURE
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    logged("fast", "last line")
