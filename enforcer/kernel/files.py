"""Reads and writes of the kernel's small text files."""

import errno
import os

#: A note on a cgroup that, being on one of its files, everyone can read.
NOTICE_FILE, NOTICE = "cgroup.events", "user.enforcer.verdict"


def read(path: str, dir_fd: int | None = None) -> bytes:
    fd = os.open(path, os.O_RDONLY, dir_fd=dir_fd)
    try:
        return b"".join(iter(lambda: os.read(fd, 16384), b""))
    finally:
        os.close(fd)


def write(path: str, value: int | str, dir_fd: int | None = None) -> None:
    fd = os.open(path, os.O_WRONLY, dir_fd=dir_fd)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)


def pairs(content: bytes) -> dict[bytes, bytes]:
    """The `key value` lines of a file such as memory.stat."""
    words = content.split()
    return dict(zip(words[::2], words[1::2], strict=True))


def attribute(file: int | str, name: str) -> bytes | None:
    try:
        return os.getxattr(file, name)
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise
        return None


def notice(cgroup_path: str) -> str | None:
    text = attribute(f"{cgroup_path}/{NOTICE_FILE}", NOTICE)
    return None if text is None else text.decode()


def words(pid: int | str, name: str) -> list[str]:
    """A process's `cmdline` or `environ`. It can make the read block."""
    return os.fsdecode(read(f"/proc/{pid}/{name}")).removesuffix("\0").split("\0")


def environment(pid: int | str) -> dict[str, str]:
    """As it was at the process's last exec."""
    entries = (entry.partition("=") for entry in words(pid, "environ"))
    return {key: value for key, equals, value in entries if key and equals}
