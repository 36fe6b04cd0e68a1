import os
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from enforcer.client import Client
from tests.guest.harness import Daemon, enforcer, oom_kills, processes, task_cgroups


def pytest_configure(config):
    config.addinivalue_line("markers", "kernel_may_kill: the daemon is away, so the kernel may act")
    config.addinivalue_line("markers", "once: independent of the kernel, so run on one only")
    if not os.environ.get("ENFORCER_GUEST"):
        raise pytest.UsageError("These tests change cgroups: run them with `make scenarios`.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    item.failed = getattr(item, "failed", False) or report.failed
    return report


@pytest.fixture(scope="session")
def shared_daemon():
    daemon = Daemon("/run/disk/daemon")
    yield daemon
    daemon.stop()


@pytest.fixture
def here(monkeypatch):
    """A fresh working directory, on a real disk, open to every user."""
    path = Path(tempfile.mkdtemp(dir="/run/disk"))
    path.chmod(0o777)
    monkeypatch.chdir(path)
    yield path
    shutil.rmtree(path)


@pytest.fixture(autouse=True)
def no_kernel_kill(request):
    before = oom_kills()
    yield
    assert oom_kills() == before or request.node.get_closest_marker("kernel_may_kill")


@pytest.fixture
def govern(shared_daemon, here, request):
    """Has a daemon follow these limits. One is shared for as long as a reload will do."""
    daemon = shared_daemon
    daemon.log_file.write_text("")

    def start(limits="", capacity=None, fresh=False, **options):
        if capacity:
            limits += f'\n[pool.default]\ncapacity = "{capacity}M"\n'
        start.spoiled = bool(fresh or options)
        if start.spoiled or not (daemon.process and daemon.reload(limits)):
            daemon.stop()
            for history in daemon.folder.glob("history.db*"):
                history.unlink()
            daemon.start(limits, **options)
        return daemon

    start.spoiled = False
    yield start
    try:
        if daemon.process and not request.node.failed:
            daemon.settles()
    except AssertionError:
        request.node.failed = True
        raise
    finally:
        if request.node.failed:
            print(daemon.log()[-6000:])
            for cgroup in task_cgroups():
                with suppress(OSError):
                    (cgroup / "cgroup.kill").write_text("1")
            for pid in processes("hog") + processes("enforcer") + processes("sleep"):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        if request.node.failed or start.spoiled:
            daemon.stop()
        if request.node.failed:
            enforcer("release")


@pytest.fixture
def client(govern):
    with Client() as client:
        yield client
