"""The ways in which a task is started. Each gives it a cgroup of its own."""

import subprocess
import time
from contextlib import suppress

from enforcer.client import Client
from enforcer.units import parse_size
from tests.guest.harness import CGROUPS, until

#: Where Debian's settings for oomd and systemd-oomd look for work.
UNIT, SLICE = "user@1000.service", "user-1000.slice"
HOME = f"user.slice/{SLICE}/{UNIT}"
PATIENCE_S = 20


def systemd(*command):
    subprocess.run(command, check=True, capture_output=True)


class Runner:
    def start(self, command, memory, **streams):
        return self.start_many(1, command, memory, **streams)[0]

    def wait(self, task, patience_s=PATIENCE_S):
        """Its exit status, or None if it had not ended in time and was killed."""
        deadline = time.monotonic() + patience_s
        while (status := self.status(task, min(1, patience_s))) is None:
            if time.monotonic() >= deadline:
                return self.kill(task)
        return status


class Plain(Runner):
    """As processes. With `hard`, what a task declares is its memory.max."""

    def __init__(self, hard=False):
        self._hard, self._cgroups = hard, {}
        options = ("--property=Delegate=yes", "--property=OOMPolicy=continue")
        options += ("--property=TasksMax=infinity", f"--slice={SLICE}", f"--unit={UNIT}")
        systemd("systemd-run", "--service-type=exec", *options, "sleep", "infinity")
        self.home = CGROUPS / HOME
        (self.home / "unit").mkdir()
        (self.home / "unit/cgroup.procs").write_text((self.home / "cgroup.procs").read_text())
        (self.home / "cgroup.subtree_control").write_text("+memory +pids")

    def start_many(self, count, command, memory, **streams):
        tasks = []
        for _ in range(count):
            (cgroup := self.home / str(time.monotonic_ns())).mkdir()
            if self._hard:
                (cgroup / "memory.max").write_text(str(parse_size(memory).fixed))
            script = f'echo 0 >/proc/self/oom_score_adj; echo $$ >{cgroup}/cgroup.procs; exec "$@"'
            enter = ["sh", "-c", script, "sh"]
            tasks.append(subprocess.Popen([*enter, *command], **streams))
            self._cgroups[tasks[-1]] = cgroup
        while tasks[-1].poll() is None and not (cgroup / "cgroup.procs").read_text():
            time.sleep(0.005)
        return tasks

    def status(self, task, timeout_s=0):
        with suppress(subprocess.TimeoutExpired):
            return task.wait(timeout_s)
        return None

    def kill(self, task):
        (self._cgroups[task] / "cgroup.kill").write_text("1")
        task.wait()

    def close(self):
        (self.home / "cgroup.kill").write_text("1")
        for task in self._cgroups:
            task.wait()
        subprocess.run(["systemctl", "stop", UNIT], capture_output=True)
        subprocess.run(["systemctl", "reset-failed", UNIT], capture_output=True)
        until(lambda: not self.home.exists())


class Enforced(Runner):
    def __init__(self, daemon):
        self.daemon, self.client = daemon, Client()

    def start_many(self, count, command, memory, **streams):
        tasks = [self.client.submit(command, memory=memory, **streams) for _ in range(count)]
        return [self.client.wait(task, "running") for task in tasks]

    def status(self, task, timeout_s=0):
        if task.state != "ended":
            self.client.poll(timeout_s)
        return task.status if task.state == "ended" else None

    def kill(self, task):
        self.client.cancel(task.id)
        self.client.wait(task)

    def close(self):
        self.client.close()


class OnRay(Runner):
    """Each command runs in a Ray task, whose worker has started by the time `start` returns."""

    def __init__(self, ray):
        self._ray = ray

    def start_many(self, count, command, memory):
        @self._ray.remote(num_cpus=0)
        class Worker:
            def run(self, words):
                return subprocess.run(["setpriv", "--pdeathsig=KILL", *words]).returncode

        workers = [Worker.remote() for _ in range(count)]
        self._ray.get([worker.run.remote(["true"]) for worker in workers])
        return [(worker, worker.run.remote(command)) for worker in workers]

    def status(self, task, timeout_s=0):
        try:
            return self._ray.get(task[1], timeout=timeout_s)
        except self._ray.exceptions.GetTimeoutError:
            return None
        except self._ray.exceptions.RayError:
            return 137

    def kill(self, task):
        self._ray.kill(task[0])
