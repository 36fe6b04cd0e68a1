"""Loads the programs in bpf/ with libbpf, and gives access to the memory shared with them."""

import mmap
import os
from typing import Any

from enforcer.kernel._native import ffi
from enforcer.kernel.libc import last_error

OBJECT = os.path.join(os.path.dirname(__file__), "enforcer.bpf.o")

#: The constants of bpf/shared.h.
C: Any = ffi.dlopen(None)


def map_shared(fd: int) -> Any:
    """The `struct shared` behind a map descriptor."""
    return ffi.from_buffer("struct shared *", mmap.mmap(fd, ffi.sizeof("struct shared")))


def clear(watch: Any) -> None:
    ffi.buffer(ffi.addressof(watch))[:] = bytes(ffi.sizeof("struct watch"))


class Programs:
    """Attached until the last holder of `link_fds` closes them."""

    def __init__(self) -> None:
        self._lib = lib = ffi.dlopen("libbpf.so.1")
        if not os.environ.get("ENFORCER_BPF_LOG"):
            lib.libbpf_set_print(ffi.NULL)
        self._callable: dict[str, int] = {}
        self._links: list[Any] = []
        self._object = _checked(lib.bpf_object__open_file(os.fsencode(OBJECT), ffi.NULL))
        try:
            self._load()
        except OSError:
            for link in self._links:
                lib.bpf_link__destroy(link)
            lib.bpf_object__close(self._object)
            raise
        self.link_fds: list[int] = [lib.bpf_link__fd(link) for link in self._links]
        self.shared_fd: int = lib.bpf_object__find_map_fd_by_name(self._object, b".bss")
        self.ring_fd: int = lib.bpf_object__find_map_fd_by_name(self._object, b"events")
        self.shared = map_shared(self.shared_fd)

        self._events: list[tuple[int, int, int]] = []
        self._callback = ffi.callback("int(void *, struct event *, size_t)", self._on_event)
        self._ring = _checked(
            lib.ring_buffer__new(self.ring_fd, self._callback, ffi.NULL, ffi.NULL)
        )
        self._argument = ffi.new("struct call *")
        self._options = ffi.new("struct bpf_test_run_opts *")
        self._options.sz = ffi.sizeof("struct bpf_test_run_opts")
        self._options.ctx_in = self._argument
        self._options.ctx_size_in = ffi.sizeof("struct call")

    def _load(self) -> None:
        lib = self._lib
        if lib.bpf_object__load(self._object):
            raise last_error()
        program = ffi.NULL
        while program := lib.bpf_object__next_program(self._object, program):
            if ffi.string(lib.bpf_program__section_name(program)) == b"syscall":
                name = ffi.string(lib.bpf_program__name(program)).decode()
                self._callable[name] = lib.bpf_program__fd(program)
            else:
                self._links.append(_checked(lib.bpf_program__attach(program)))

    def _on_event(self, _context: Any, event: Any, _size: int) -> int:
        self._events.append((event.kind, event.slot, event.parent))
        return 0

    def events(self) -> list[tuple[int, int, int]]:
        """Empties the ring; each event is a kind, a slot or pid, and a parent."""
        self._lib.ring_buffer__consume(self._ring)
        events, self._events = self._events, []
        return events

    def call(self, name: str, slot: int = 0, cgroup_fd: int = 0) -> int:
        self._argument.slot, self._argument.cgroup_fd = slot, cgroup_fd
        if self._lib.bpf_prog_test_run_opts(self._callable[name], self._options):
            raise last_error()
        return int(self._options.retval)


def _checked(pointer: Any) -> Any:
    if not pointer:
        raise last_error()
    return pointer
