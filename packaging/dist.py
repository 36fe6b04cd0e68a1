"""Builds the wheel, the sdist, the .deb and the .rpm into dist/: `make dist`."""

import gzip
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from email.utils import formatdate
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from enforcer.cli import COMMANDS, main

ROOT = Path(__file__).resolve().parents[1]
HERE, DIST = ROOT / "packaging", ROOT / "dist"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
MAINTAINER = os.environ.get("MAINTAINER", "enforcer maintainers <enforcer@example.org>")
COMPLETIONS = {
    "bash": "bash-completion/completions/enforcer",
    "zsh": "zsh/vendor-completions/_enforcer",
    "fish": "fish/vendor_completions.d/enforcer.fish",
}
#: A private directory serves any Python from 3.11 on, on any distribution.
LIBRARY = "usr/share/enforcer"
LAUNCHER = f"""#!/usr/bin/python3 -I
import sys

sys.path.insert(0, "/{LIBRARY}")
from enforcer.__main__ import main

main()
"""


def put(path, content, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content if isinstance(content, bytes) else content.encode()
    path.write_bytes(gzip.compress(data, 9, mtime=0) if path.suffix == ".gz" else data)
    path.chmod(mode)


def filled(template):
    values = {"VERSION": PROJECT["version"], "SUMMARY": PROJECT["description"]}
    values |= {"MAINTAINER": MAINTAINER, "DATE": formatdate(localtime=True)}
    text = (HERE / template).read_text()
    for key, value in values.items():
        text = text.replace(f"@{key}@", value)
    return text


def roff(text):
    return "\\&" + " ".join(text.split()).replace("\\", "\\e").replace("-", "\\-")


def man_page(name, command):
    """From the same words as --help."""
    context = click.Context(command, info_name=name.replace("-", " "))
    usage = " ".join([context.info_name, *command.collect_usage_pieces(context)])
    lines = [f'.TH {name.upper()} 1 "" "enforcer {PROJECT["version"]}"', ".SH NAME"]
    lines += [f"{name} \\- {command.get_short_help_str(200)}", ".SH SYNOPSIS", roff(usage)]
    lines += [
        ".SH DESCRIPTION",
        "\n.PP\n".join(map(roff, command.help.split("\n\n"))),
        ".SH OPTIONS",
    ]
    for option in command.get_params(context):
        if record := option.get_help_record(context):
            lines += [".TP", *map(roff, record)]
    others = [f"enforcer-{each}" for each in COMMANDS] if command is main else ["enforcer"]
    lines += [".SH SEE ALSO", ",\n".join(f"\\fB{each}\\fP(1)" for each in others)]
    return "\n".join([*lines, ".PP", "The manual is in /usr/share/doc/enforcer/docs.\n"])


def stage(top, wheel, units):
    """The files that both packages install."""
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            put(top / LIBRARY / name, archive.read(name))
    put(top / "usr/bin/enforcer", LAUNCHER, 0o755)
    put(top / "etc/enforcer/enforcer.toml", (ROOT / "cgroups/enforcer.toml").read_text())
    (top / "etc/enforcer/limits.d").mkdir()
    for unit in HERE.glob("*.service"):
        put(top / units / unit.name, unit.read_text())
    docs = top / "usr/share/doc/enforcer"
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/*.svg")):
        put(docs / page.relative_to(ROOT), page.read_text())
    for example in (*ROOT.glob("cgroups/*.toml"), HERE / "alerts.yml", HERE / "dashboard.json"):
        put(docs / "examples" / example.name, example.read_text())
    pages = {f"enforcer-{name}": main.get_command(None, name) for name in COMMANDS}
    for name, command in {"enforcer": main, **pages}.items():
        put(top / f"usr/share/man/man1/{name}.1.gz", man_page(name, command))
    for shell, path in COMPLETIONS.items():
        completer = get_completion_class(shell)(main, {}, "enforcer", "_ENFORCER_COMPLETE")
        put(top / "usr/share" / path, completer.source())


def deb(top, wheel):
    stage(top, wheel, "lib/systemd/system")
    put(top / "usr/share/doc/enforcer/copyright", filled("debian/copyright"))
    put(top / "usr/share/doc/enforcer/changelog.gz", filled("debian/changelog"))
    put(top / "usr/share/lintian/overrides/enforcer", filled("debian/lintian-overrides"))
    put(top / "DEBIAN/control", filled("debian/control"))
    put(top / "DEBIAN/conffiles", "/etc/enforcer/enforcer.toml\n")
    for script in ("postinst", "prerm", "postrm"):
        put(top / "DEBIAN" / script, filled(f"debian/{script}"), 0o755)
    subprocess.run(["dpkg-deb", "--root-owner-group", "--build", top, DIST], check=True)


def rpm(work, wheel):
    stage(work / "files", wheel, "usr/lib/systemd/system")
    put(work / "enforcer.spec", filled("enforcer.spec"))
    macros = {"_topdir": work, "_rpmdir": work / "out", "staged": work / "files"}
    options = [f"--define={name} {value}" for name, value in macros.items()]
    subprocess.run(["rpmbuild", "--quiet", "-bb", *options, work / "enforcer.spec"], check=True)
    shutil.copy(next(work.glob("out/*/*.rpm")), DIST)


if __name__ == "__main__":
    os.umask(0o022)
    shutil.rmtree(DIST, ignore_errors=True)
    subprocess.run([sys.executable, "-m", "build", "--outdir", DIST, ROOT], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        deb(Path(scratch, "deb"), next(DIST.glob("*.whl")))
        rpm(Path(scratch, "rpm"), next(DIST.glob("*.whl")))
