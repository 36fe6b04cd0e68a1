"""The package, the fuzzer and the manual."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from enforcer.config.keys import ADOPT_KEYS, CLASS_KEYS, SECTIONS
from enforcer.config.load import Draft
from enforcer.simulator import trace
from tests.manual import PAGES, ROOT, examples


def test_pip_installs_a_working_command_from_a_git_url(tmp_path):
    def run(*command, cwd=tmp_path):
        return subprocess.run(
            command, check=True, cwd=cwd, stdout=subprocess.PIPE, text=True
        ).stdout

    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "source" / name)
    for words in ("init -q", "add .", "-c user.name=t -c user.email=t@example.org commit -qm t"):
        run("git", *words.split(), cwd=tmp_path / "source")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "-q", f"git+file://{tmp_path}/source")
    assert "floor" in run("venv/bin/enforcer", "check", ROOT / "cgroups/enforcer.toml")
    where = "from enforcer.kernel import bpf; print(bpf.OBJECT, end='')"
    compiled = Path(run("venv/bin/python", "-c", where))
    assert compiled.is_relative_to(tmp_path / "venv")
    assert b"fentry/page_counter_try_charge" in compiled.read_bytes()


def test_a_short_seeded_fuzz_finds_nothing():
    command = [sys.executable, "-m", "tests.fuzz", "-runs=30000", "-seed=1"]
    fuzz = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    assert fuzz.returncode == 0, fuzz.stdout + fuzz.stderr[-2000:]
    assert "Done 30000" in fuzz.stderr


@pytest.mark.parametrize(
    "example",
    [path.read_text() for path in ROOT.glob("cgroups/*.toml")]
    + [block for page in PAGES for block in examples(page, "toml")],
    ids=lambda block: block[:20],
)
def test_the_shipped_and_the_manuals_limit_files_are_valid(example):
    draft = Draft()
    draft.add("example", example.encode())
    assert draft.finish().pools


def test_the_manual_covers_every_key():
    manual = (ROOT / "docs/limit-files.md").read_text()
    keys = {key for keys in (*SECTIONS.values(), CLASS_KEYS, ADOPT_KEYS) for key in keys}
    assert [key for key in keys if not re.search(rf"`{key}[`.]", manual)] == []


def test_the_manuals_trace_is_valid(tmp_path):
    (tmp_path / "trace").write_text(*examples("commands", "json"))
    assert [job.duration_s for job in trace.read(f"{tmp_path}/trace")] == [60]
