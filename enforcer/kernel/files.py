"""Reads and writes of the kernel's small text files."""

import os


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
