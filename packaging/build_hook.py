"""Compiles the BPF object and the cffi declarations into the package as it is built."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

import cffi
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeParts(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source, package = Path(self.root, "bpf"), Path(self.root, "enforcer", "kernel")
        if shutil.which("clang") is None:
            raise SystemExit(
                "Building enforcer needs clang and libbpf's headers: apt install clang libbpf-dev"
            )
        asm_headers = f"-I/usr/include/{sysconfig.get_config_var('MULTIARCH')}"
        flags = ["-target", "bpf", "-mcpu=v3", "-O2", "-g", "-Wall", "-Werror", asm_headers]
        flags.append(f"-fdebug-prefix-map={self.root}=.")
        output = package / "enforcer.bpf.o"
        subprocess.run(["clang", *flags, "-c", source / "enforcer.bpf.c", "-o", output], check=True)

        # Declarations are parsed here so that the daemon never loads a C parser.
        ffi = cffi.FFI()
        ffi.cdef("typedef uint32_t __u32; typedef uint64_t __u64; typedef int64_t __s64;")
        ffi.cdef(re.sub(r"(?m)^(#pragma|_Static_assert).*", "", (source / "shared.h").read_text()))
        ffi.cdef((package / "native.h").read_text())
        ffi.set_source("_native", None)
        ffi.emit_python_code(str(package / "_native.py"))
