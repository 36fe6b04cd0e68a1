"""Fetches Debian's kernels, and packs an initramfs for each."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
SERIES = ("6.1", "6.12")
#: For BCC, which `enforcer trace` uses.
WITH_HEADERS = "6.1"
MODULES = (
    "loop",
    "virtio_pci",
    "virtio_blk",
    "9pnet_virtio",
    "9p",
    "overlay",
    "crc32c_generic",
    "ext4",
)
# The releases that carry each series, so that Ubuntu and any Debian can fetch both.
SUITES = {"6.1": "bookworm", "6.12": "trixie"}
ARCHIVE = "http://deb.debian.org/debian"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def newest(series, apt_options):
    pattern = rf"^linux-image-{re.escape(series)}\.[0-9]+(-[0-9]+|\+deb[0-9]+)-amd64$"
    names = re.findall(
        r"(?m)^\S+", output("apt-cache", *apt_options, "search", "--names-only", pattern)
    )
    return max(names, key=lambda name: [*map(int, re.findall(r"\d+", name))], default=None)


def debian_lists(series, scratch):
    """Options that point apt at Debian's archive, leaving the machine's own lists alone."""
    (scratch / "lists/partial").mkdir(parents=True)
    (scratch / "sources.list").write_text(
        f"deb [arch=amd64 signed-by={KEYRING}] {ARCHIVE} {SUITES[series]} main\n"
    )
    options = [
        f"-oDir::Etc::SourceList={scratch}/sources.list",
        "-oDir::Etc::SourceParts=-",
        f"-oDir::State::Lists={scratch}/lists",
        f"-oDir::Cache={scratch}",
    ]
    output("apt-get", *options, "update")
    return options


def fetch(series):
    """The unpacked newest kernel of a series. Delete build/ to look for a newer one."""
    tree = BUILD / f"linux-{series}"
    if not tree.exists():
        BUILD.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILD) as name:
            scratch = Path(name)
            options = [] if newest(series, []) else debian_lists(series, scratch)
            options.append("-oAPT::Sandbox::User=root")
            packages = [image := newest(series, options)]
            if series == WITH_HEADERS:
                headers = image.replace("image", "headers")
                packages += [headers, headers.replace("amd64", "common")]
            output("apt-get", *options, "download", *packages, cwd=scratch)
            for package in scratch.glob("*.deb"):
                output("dpkg-deb", "-x", package, scratch / "tree")
            if not (scratch / "tree/lib").exists():
                (scratch / "tree/lib").symlink_to("usr/lib")
            output("/sbin/depmod", "-b", scratch / "tree", release(scratch / "tree"))
            (scratch / "tree").rename(tree)
    return tree


def release(tree):
    return next(tree.glob("boot/vmlinuz-*")).name.removeprefix("vmlinuz-")


def pack_initramfs(tree, stage, target):
    """Adds busybox, the init script and the modules to the files already in `stage`."""
    shutil.copy("/bin/busybox", stage)
    shutil.copy(Path(__file__).with_name("init"), stage)
    needed = output(
        "/sbin/modprobe", "-d", tree, "-S", release(tree), "--show-depends", "-a", *MODULES
    )
    for number, module in enumerate(dict.fromkeys(re.findall(r"(?m)^insmod (\S+)", needed))):
        with open(stage / f"{number:02}.ko", "wb") as copy:
            subprocess.run(["xz", "-dcf", module], stdout=copy, check=True)
    with open(target, "wb") as archive:
        names = "\n".join(path.name for path in stage.iterdir()).encode()
        cpio = ["cpio", "--quiet", "-o", "-H", "newc"]
        subprocess.run(cpio, input=names, stdout=archive, cwd=stage, check=True)
