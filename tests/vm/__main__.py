"""Runs a command as root in a QEMU guest that has no network device and cannot write to the host.

python -m tests.vm [--kernel 6.12] [--systemd] [--numa] -- COMMAND...
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.vm import kernels

JOB = """\
export HOME=/root LANG=C.UTF-8 ENFORCER_GUEST=1 PYTHONDONTWRITEBYTECODE=1 CI={ci}
export PATH={path}
# Lets other users reach the checkout and its Python. The change stays in the guest.
for path in {private}; do chmod go+rx "$path"; done
cd {directory}
{{ {command}; echo $? >/run/out/status; sync; sleep 1; busybox poweroff -f; }} </dev/null 2>&1 | cat
"""
JOB_UNIT = """\
[Unit]
DefaultDependencies=no
[Service]
ExecStart=/bin/sh /run/job
StandardOutput=file:/dev/console
TasksMax=infinity
"""
#: How a kernel dies when QEMU before 8.1 runs a stale copy of code that a probe has patched.
STALE_CODE = re.compile(rb"not syncing: softlockup|int3: 0000")


def write_job(stage, command, systemd):
    places = (Path.cwd(), Path(sys.base_prefix))
    private = {path for place in places for path in (place, *place.parents)}
    path = f"{Path(sys.executable).parent}:{kernels.BUILD}:/usr/sbin:/usr/bin:/sbin:/bin"
    (stage / "job").write_text(
        JOB.format(
            ci=shlex.quote(os.environ.get("CI", "")),
            path=shlex.quote(path),
            private=shlex.join(str(path) for path in private if not path.stat().st_mode & 1),
            directory=shlex.quote(os.getcwd()),
            command=shlex.join(command),
        )
    )
    if systemd:
        (stage / "job.service").write_text(JOB_UNIT)
        for target in ("sysinit", "basic", "shutdown", "multi-user"):
            (stage / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")


def kvm():
    # /dev/kvm can exist where a stock kernel hangs on it; the CPU's flags tell.
    flags = Path("/proc/cpuinfo").read_text()
    return re.search(r"\b(vmx|svm)\b", flags) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def qemu(options, tree, scratch):
    command = f"""
        qemu-system-x86_64 -nodefaults -display none -serial chardev:console -no-reboot -nic none
        -smp 2 -m {options.memory} -accel {"kvm -cpu host" if kvm() else "tcg -cpu Nehalem"}
        -virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap
    """.split()
    command += ["-chardev", f"stdio,id=console,logfile={scratch}/console"]
    command += ["-virtfs", f"local,path={scratch}/out,mount_tag=out,security_model=none"]
    command += ["-drive", f"file={scratch}/disk,format=raw,if=virtio,cache=unsafe"]
    command += ["-kernel", next(tree.glob("boot/vmlinuz-*")), "-initrd", scratch / "initrd"]
    # With random addresses, the emulator translates a program afresh each time that it starts.
    fast = "mitigations=off tsc=reliable norandmaps"
    command += ["-append", f"console=ttyS0 quiet loglevel=1 panic=-1 softlockup_panic=1 {fast}"]
    for node in range(2 if options.numa else 0):
        command += ["-object", f"memory-backend-ram,id=m{node},size={options.memory // 2}M"]
        command += ["-numa", f"node,nodeid={node},cpus={node},memdev=m{node}"]
    return command


def boot(options, retry):
    tree = kernels.fetch(options.kernel)
    with tempfile.TemporaryDirectory(dir=kernels.BUILD) as name:
        scratch = Path(name)
        (scratch / "out").mkdir()
        (scratch / "stage").mkdir()
        write_job(scratch / "stage", options.command, options.systemd)
        kernels.pack_initramfs(tree, scratch / "stage", scratch / "initrd")
        kernels.output("/sbin/mkfs.ext4", "-q", "-E", "lazy_itable_init=0", scratch / "disk", "4G")
        subprocess.run(
            qemu(options, tree, scratch),
            stdin=subprocess.DEVNULL,
            check=True,
            timeout=options.timeout,
        )
        status = scratch / "out/status"
        if not status.exists():
            if retry and STALE_CODE.search((scratch / "console").read_bytes()):
                print("The emulated kernel died in its own code, as shown. Once more.", flush=True)
                return boot(options, retry=False)
            return "The guest stopped before the command ended."
        code = int(status.read_text())
        status.unlink()
        if options.out:
            shutil.copytree(scratch / "out", options.out, dirs_exist_ok=True)
        return code


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernel", choices=kernels.SERIES, default=kernels.SERIES[-1])
    parser.add_argument("--memory", type=int, default=2048, help="MiB")
    parser.add_argument("--systemd", action="store_true", help="boot with systemd as PID 1")
    parser.add_argument("--numa", action="store_true", help="two NUMA nodes")
    parser.add_argument("--timeout", type=float, default=3600, help="seconds")
    parser.add_argument("--out", help="where to copy what the guest leaves in /run/out")
    parser.add_argument("command", nargs="+")
    return boot(parser.parse_args(), retry=not kvm())


sys.exit(main())
