"""The .deb, as a new user meets it."""

import os
import subprocess
from pathlib import Path

from tests.guest.harness import CGROUPS, ROOT, as_user, until

#: Only what the package and the distribution provide.
PLAIN = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin:" + str(ROOT / "build"), "LANG": "C.UTF-8"}
INSTALL = "dpkg --no-triggers --path-include='/usr/share/man/*' -i"


def sh(script, **options):
    done = subprocess.run(script, shell=True, env=PLAIN, capture_output=True, text=True, **options)
    return done.returncode, done.stdout + done.stderr


def succeeds(script, **options):
    status, output = sh(script, **options)
    assert status == 0, output
    return output


def test_install_use_upgrade_under_load_and_remove(here):
    package = next(ROOT.glob("dist/*.deb"))
    Path("/usr/sbin/policy-rc.d").unlink(missing_ok=True)
    # The guest's systemd reads only its own few units.
    for name in ("enforcer.service", "enforcer-tasks.service"):
        Path("/run/units", name).symlink_to(f"/lib/systemd/system/{name}")
    succeeds(f"{INSTALL} {package}")
    assert "tier bpf" in succeeds("enforcer inspect", **as_user(2001))
    assert succeeds("PYTHONHOME=/opt/nuke enforcer run printenv PYTHONHOME") == "/opt/nuke\n"
    assert "--memory" in succeeds("zcat /usr/share/man/man1/enforcer-run.1.gz").replace("\\", "")
    status, said = sh("enforcer run --memory 50M -- hog how=huge grow=4000", **as_user(2001))
    assert (status, "was killed" in said) == (137, True)

    command = "enforcer run --exec --name kept --memory 50M -- hog grow=100 mark=up await=done"
    task = subprocess.Popen(command.split(), env=PLAIN, **as_user(2001))
    until(Path("up").exists)
    daemon = succeeds("systemctl show -p MainPID enforcer")
    succeeds(f"{INSTALL} {package}")
    assert succeeds("systemctl show -p MainPID enforcer") != daemon
    assert "kept" in succeeds("enforcer inspect")
    assert "host" in succeeds("enforcer history")

    succeeds("dpkg --no-triggers --purge enforcer")
    succeeds("rm /run/units/enforcer*; systemctl daemon-reload")
    assert not list(CGROUPS.glob("**/enforcer*"))
    until(lambda: "on_charge" not in succeeds("bpftool prog"))
    assert not any(map(os.path.exists, ("/usr/share/enforcer", "/etc/enforcer", "/run/enforcer")))
    Path("done").touch()
    assert task.wait() == 0
