"""Run by the distribution's Python, which has BCC; so it imports nothing of enforcer.

Arguments: the cgroup's id and depth, and the seconds. Prints the stacks as JSON.
"""

import json
import os
import sys
import time
from contextlib import suppress

NO_BCC = 3
#: Each kernel function's name since folios, and before them.
HOOKS = {
    "on_moved_page": ("folio_migrate_flags", "migrate_page_states"),
    "on_new_page": ("folio_add_new_anon_rmap", "page_add_new_anon_rmap"),
}


def main(cgroup_id: str, level: str, seconds: str) -> None:
    try:
        from bcc import BPF
    except ImportError:
        sys.exit(NO_BCC)
    source = os.path.join(os.path.dirname(__file__), "probe.c")
    flags = ["-w", f"-DCGROUP_ID={cgroup_id}ULL", f"-DCGROUP_LEVEL={level}"]
    bpf = BPF(src_file=source.encode(), cflags=flags)
    for handler, (new, old) in HOOKS.items():
        bpf.attach_kprobe(event=new if BPF.ksymname(new.encode()) != -1 else old, fn_name=handler)
    with suppress(KeyboardInterrupt):
        print(f"enforcer: tracing for {seconds} s; Ctrl-C ends it early", file=sys.stderr)
        time.sleep(float(seconds))

    def symbol(address: int, pid: int) -> tuple[str, str]:
        text = bpf.sym(address, pid, show_module=True).decode(errors="replace")
        function, _, module = text.rpartition(" [")
        return (function, module[:-1]) if function else (text, "")

    found = []
    for origin, pages in bpf["kept"].items():
        if pages.value > 0:
            addresses = list(bpf["stacks"].walk(origin.stack)) if origin.stack >= 0 else []
            frames = [symbol(address, origin.pid) for address in addresses]
            caller = symbol(origin.top_of_stack, origin.pid)
            leaf_in_libc = frames and frames[0][1].startswith("libc")
            if leaf_in_libc and caller[0] != "[unknown]" and caller not in frames[:2]:
                frames.insert(1, caller)
            names = [f"[{module or 'unknown'}]" if f == "[unknown]" else f for f, module in frames]
            size = pages.value * os.sysconf("SC_PAGE_SIZE")
            found.append({"pid": origin.pid, "frames": names, "bytes": size})
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
