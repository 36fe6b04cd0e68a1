"""Debian's Slurm on one node, with the shipped limit file."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.guest.harness import BUILD, CGROUPS, MIB, ROOT, as_user, processes, until

LIMITS = (ROOT / "cgroups/slurm.toml").read_text()
CGROUP_CONF = "CgroupPlugin=cgroup/v2 IgnoreSystemd=yes CgroupAutomount=yes ConstrainRAMSpace=no"
SLURM_CONF = """ClusterName=test SlurmctldHost=n1(127.0.0.1) SlurmUser=root AuthType=auth/munge
StateSaveLocation=/run/slurm SlurmdSpoolDir=/run/slurm/d ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup SelectType=select/cons_tres SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=64 MpiDefault=none JobAcctGatherType=jobacct_gather/cgroup MailProg=/bin/true
JobCompType=jobcomp/filetxt JobCompLoc=/run/slurm/jobs SlurmdParameters=config_overrides
MessageTimeout=60 BatchStartTimeout=120 KillWait=5 SchedulerParameters=batch_sched_delay=0"""
NODES = """
NodeName=n1 NodeAddr=127.0.0.1 CPUs=8 RealMemory=800 State=UNKNOWN
PartitionName=all Nodes=n1 Default=YES State=UP
"""
# Slurm resolves no address while 127.0.0.1 is the only one, and misses the last controller.
SET_UP = f"""
hostname n1; echo 127.0.0.1 localhost n1 >/etc/hosts; busybox ip addr add 127.0.0.2/8 dev lo || :
mkdir -p {CGROUPS}/system.slice /etc/slurm /run/munge /run/slurm/d /var/lib/munge /var/log/munge
for level in . system.slice; do
    echo +cpuset +cpu +memory +pids >{CGROUPS}/$level/cgroup.subtree_control
done
cp -sn {BUILD}/peers/usr/bin/* /usr/bin
for name in munged slurmctld slurmd slurmstepd; do  # Slurm tells its programs apart by name.
    ln -sf {BUILD}/peers/usr/sbin/$name* /usr/sbin/$name
done
umask 077; head -c 128 /dev/urandom >/run/slurm/key
id student || useradd -u 2001 student
"""


def sh(script, **options):
    return subprocess.check_output(["sh", "-ec", script], text=True, **options).strip()


@pytest.fixture(scope="module", autouse=True)
def cluster():
    sh(SET_UP)
    Path("/etc/slurm/cgroup.conf").write_text("\n".join(CGROUP_CONF.split()) + "\n")
    Path("/etc/slurm/slurm.conf").write_text("\n".join(SLURM_CONF.split()) + NODES)
    daemons = []
    for command in (
        "munged -F --force --key-file=/run/slurm/key",
        "slurmctld -Dc",
        "slurmd -D -N n1",
    ):
        daemons.append(subprocess.Popen(command.split()))
        until(Path("/run/munge/munge.socket.2").exists)
    until(lambda: sh("sinfo -h -o %t || :") == "idle", 120)
    yield
    for daemon in reversed(daemons):
        daemon.kill()
        daemon.wait()


def submit(options, script, **more):
    Path("script").write_text(f"#!/bin/sh\n{script}\n")
    return sh(f"sbatch --parsable {options} script", **as_user(2001), **more)


def outcome(job):
    """From Slurm's own job log, once it has cleaned up."""

    def line():
        log = Path("/run/slurm/jobs").read_text().splitlines()
        return next((each for each in log if each.startswith(f"JobId={job} ")), None)

    state = until(line, 90).partition("JobState=")[2].split()[0]
    until(lambda: not list(CGROUPS.glob(f"system.slice/*/job_{job}")))
    return state


def test_jobs_borrow_in_place_and_the_offender_is_told_why_it_died(govern):
    daemon = govern(LIMITS, capacity=800)
    lender = submit("--mem=600", "hog await=go grow=580")
    assert daemon.task(f"job {lender}")["reserved_bytes"] == 600 * MIB
    forged = os.environ | {"SLURM_MEM_PER_NODE": "150"}
    script = "unset SLURM_MEM_PER_NODE; srun hog grow=500 hold; : >next"
    borrower = submit("-c2 --mem-per-cpu=50", script, env=forged)
    task = daemon.task(f"job {borrower}", 500)
    assert (task["reserved_bytes"], task["user"]) == (100 * MIB, "student")
    assert all("/job_" in Path(f"/proc/{pid}/cgroup").read_text() for pid in processes("hog"))
    assert f"{borrower}.0" in sh(f"sstat --noheader --allsteps -o JobID -j {borrower}")

    Path("go").touch()
    assert (outcome(borrower), outcome(lender)) == ("FAILED", "COMPLETED")
    said = Path(f"slurm-{borrower}.out").read_text()
    assert "reservation of 100M" in said and "ask for more: --mem " in said
    assert not Path("next").exists()
    assert not processes("hog")


def test_scancel_still_ends_a_job_and_a_run_inside_one_stays_in_it(govern):
    daemon = govern(LIMITS)
    job = submit("--mem=100", "hog await=go; enforcer run cat /proc/self/cgroup; hog grow=150 hold")
    daemon.task(f"job {job}")
    Path("go").touch()
    daemon.task(f"job {job}", 150)
    sh(f"scancel {job}", **as_user(2001))
    assert outcome(job) == "CANCELLED"
    assert f"/job_{job}/" in Path(f"slurm-{job}.out").read_text()
    assert not processes("hog")
