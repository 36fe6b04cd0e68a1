"""The packages, as a new user meets them."""

import subprocess
from pathlib import Path

import pytest

from tests.guest.harness import CGROUPS, ROOT, as_user, until
from tests.manual import examples

#: Only what the package and the distribution provide.
PLAIN = {
    "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:" + str(ROOT / "build"),
    "LANG": "C.UTF-8",
}
#: Without the archive's lists, which are slow to read under emulation.
APT = """Dir::State::lists "/run/disk";
DPkg::Options { "--path-include=/usr/share/man/*"; "--path-include=/usr/share/doc/*"; };
#clear DPkg::Pre-Install-Pkgs; #clear DPkg::Post-Invoke;
"""


def sh(script, **options):
    done = subprocess.run(script, shell=True, env=PLAIN, capture_output=True, text=True, **options)
    return done.returncode, done.stdout + done.stderr


def succeeds(script, **options):
    status, output = sh(script, **options)
    assert status == 0, output
    return output


def follow(example):
    """The guest's user is root already."""
    return succeeds(f'set -e; sudo() {{ "$@"; }}\n{example}')


@pytest.fixture
def host(here):
    # The first keeps services from starting, and the second has every man page indexed.
    for path in ("/usr/sbin/policy-rc.d", "/var/lib/man-db/auto-update"):
        Path(path).unlink(missing_ok=True)
    Path("/etc/apt/apt.conf.d/guest").write_text(APT)
    # The guest's systemd reads only its own few units.
    for name in ("enforcer.service", "enforcer-tasks.service"):
        Path("/run/units", name).symlink_to(f"/lib/systemd/system/{name}")
    Path("dist").symlink_to(ROOT / "dist")
    yield
    succeeds("rm /run/units/enforcer*; systemctl daemon-reload")


def kills_a_users_runaway():
    status, said = sh("enforcer run --memory 50M -- hog how=huge grow=4000", **as_user(2001))
    assert (status, "was killed" in said) == (137, True)


def keeps_a_task_through(upgrade, remove):
    command = "enforcer run --exec --name kept --memory 50M -- hog grow=100 mark=up await=done"
    task = subprocess.Popen(command.split(), env=PLAIN, **as_user(2001))
    until(Path("up").exists)
    daemon = succeeds("systemctl show -p MainPID enforcer")
    succeeds(upgrade)
    assert succeeds("systemctl show -p MainPID enforcer") != daemon
    assert "kept" in succeeds("enforcer inspect")
    assert "host" in succeeds("enforcer history")

    succeeds(remove)
    assert not list(CGROUPS.glob("**/enforcer*"))
    until(lambda: "on_charge" not in succeeds("bpftool prog"))
    assert not [top for top in ("/usr/share", "/etc", "/run") if Path(top, "enforcer").exists()]
    Path("done").touch()
    assert task.wait() == 0


def the_manuals_commands_work():
    for tool in ("blender", "bwa"):
        Path("/usr/local/bin", tool).write_text(f"#!/bin/sh\nhog grow=20; echo {tool} ran")
        Path("/usr/local/bin", tool).chmod(0o755)
    Path("a.fastq").touch()
    Path("jobs.txt").write_text(*examples("commands", "text"))
    # The README's first example is what runs this test.
    assert "2 succeeded" in follow(examples("README", "sh")[1])
    assert Path("a.sam").read_text() == "bwa ran\n"
    until(lambda: "align" in succeeds("enforcer history"))
    assert "hard limits" in follow(*examples("commands", "sh"))
    for scheduler in ("opencue", "slurm"):
        follow(*examples(scheduler, "sh"))
        assert f"adopt {scheduler}" in succeeds("enforcer check")
    succeeds("rm /etc/enforcer/limits.d/*")


def test_install_use_upgrade_and_remove_the_deb(host):
    assert "answers" in follow(examples("operations", "sh")[0])
    assert "tier bpf" in succeeds("enforcer inspect", **as_user(2001))
    assert succeeds("PYTHONHOME=/opt/nuke enforcer run printenv PYTHONHOME") == "/opt/nuke\n"
    assert "--memory" in succeeds("zcat /usr/share/man/man1/enforcer-run.1.gz").replace("\\", "")
    kills_a_users_runaway()
    the_manuals_commands_work()
    keeps_a_task_through("dpkg -i dist/*.deb", "dpkg --purge enforcer")


def test_install_use_upgrade_and_remove_the_rpm(host):
    # Debian's packages meet its needs, and rpm's database does not know of them.
    rpm = "rpm --nodeps --force-debian"
    succeeds(f"{rpm} -i dist/*.rpm && systemctl enable --now enforcer")
    kills_a_users_runaway()
    keeps_a_task_through(f"{rpm} -U --replacepkgs dist/*.rpm", f"{rpm} -e enforcer")
