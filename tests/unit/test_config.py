import re
import time
from dataclasses import replace
from pathlib import Path

import pytest

from enforcer.config import classify
from enforcer.config.load import load
from enforcer.config.tool import tool_of
from enforcer.errors import EnforcerError
from enforcer.protocol import Submission
from enforcer.units import GIB, MIB, Size, parse_duration, parse_size

ROOT = Path(__file__).parents[2]
CLEAN = """[host]
floor = "5%"

[pool.default]
capacity = "48G"

[[class]]
name = "comp"
memory = "4G"
max = "50%"
overboard = "60%"
match.env.CUE_LAYER = "comp*"
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "enforcer.toml").write_bytes(text.encode(encoding))
        return load(str(tmp_path / "enforcer.toml"))

    return read


@pytest.mark.parametrize(
    "text", ["1.5G", "1.5GiB", " 1.5 gb ", "1536M", "1536Mi", "1572864k", 1610612736]
)
def test_sizes_are_binary(text):
    assert parse_size(text) == Size(1536 * MIB)


@pytest.mark.parametrize(
    "text", ["", "-1G", "1,5G", "1.5", "101%", "1e9", "4096", "9" * 30, "٣G", True]
)
def test_what_is_not_a_size_is_refused(text):
    with pytest.raises(EnforcerError, match=r"not a size|no unit"):
        parse_size(text)


def test_durations():
    assert [*map(parse_duration, (90, "1.5 MIN", "90s", "90000ms", "0.025h"))] == [90] * 5


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n\t").replace(" = ", "="),
        CLEAN.replace("[host]", "[HOST]").replace("memory", "Memory").replace("4G", "4 gb"),
        CLEAN.replace("pool.default", "Pool.Default").strip(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, text):
    assert read(text) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[host]\nflor = "5%"', r'\[host\]: flor: unknown key\n.*did you mean "floor"'),
        ("[hots]", 'did you mean "host"'),
        ('floor = "5%"', r"move it under \[host\]"),
        ("[host]\nfloor = 5", r'floor: "5" has no unit.*\n.*"5%"'),
        ("[host]\nfloor = 5G", "line 2.*floor = 5G"),
        ('[host]\nfloor = "1G"\nFloor = "2G"', "given twice"),
        ('[pool]\ncapacity = "1G"', r"write \[pool.default\]"),
        ('[pool."../x"]', "not a name"),
        ('[class]\nname = "a"', "double brackets"),
        ('[[class]]\nmemory = "1G"', "no name"),
        ('[[class]]\nname = "a"\noverboard = 0.6', 'a: overboard: "0.6" is not a percentage'),
        ('[[class]]\nname = "a"\nmemory = "2G"\nmax = "1G"', "a: memory: above max"),
        ('[[class]]\nname = "a"\npool = "defalt"', 'did you mean "default"'),
        ('[[class]]\nname = "a"\nmatch.comand = "x"', 'match: comand.*\n.*"command"'),
        ("x = " + "[" * 5000, "nested too deeply"),
        ("a." * 100_000 + "a = 1", "200 dots"),
        ("#" * 300_000, "larger than 256 KiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_names_the_file_the_key_and_the_fix(read, text, said):
    began = time.process_time()
    with pytest.raises(EnforcerError, match=said) as raised:
        read(text)
    assert "enforcer.toml" in raised.value.problem
    assert raised.value.fix
    assert time.process_time() - began < 5


def test_another_encoding_is_named(read):
    with pytest.raises(EnforcerError, match="not UTF-8"):
        read(CLEAN, "utf-16")


def test_drop_ins_override_key_by_key_in_order_of_name(read, tmp_path):
    (tmp_path / "limits.d").mkdir()
    (tmp_path / "limits.d/10.toml").write_text('[[class]]\nname = "comp"\nmemory = "5G"')
    (tmp_path / "limits.d/20.toml").write_text(
        '[[class]]\nname = "comp"\nmemory = "6G"\nmatch.user = 7'
    )
    (tmp_path / "limits.d/30.toml~").write_text("junk")
    (comp,) = read(CLEAN).classes
    assert (comp.memory, comp.overboard) == (Size(6 * GIB), 0.6)
    assert (comp.match.user, comp.match.env) == (("7",), (("CUE_LAYER", ("comp*",)),))


@pytest.mark.parametrize("off", ["-1", '"-1"', '"OFF"'])
def test_overboard_is_off_at_minus_one(read, off):
    assert read(f"[defaults]\noverboard = {off}").defaults.overboard is None


def test_a_class_may_set_a_max_under_the_memory_that_it_inherits(read):
    config = read('[defaults]\nmemory = "4G"\n[[class]]\nname = "a"\nmax = "1G"')
    asked, user = Submission([], {}, kind="a"), classify.User(7, "ann")
    assert classify.request_for(config, asked, user, {"default": 48 * GIB}).memory == GIB


def test_a_declaration_of_next_to_nothing_gives_way_to_the_class(read):
    config, user = read('[defaults]\nmemory = "1G"'), classify.User(7, "ann")
    asked = Submission([], {}, memory="1B")
    assert classify.request_for(config, asked, user, {"default": 48 * GIB}).memory == GIB


@pytest.mark.parametrize(("uid", "exempt"), [(0, GIB), (7, 0)])
def test_only_root_can_have_shared_memory_left_out_of_demand(read, uid, exempt):
    asked, user = Submission([], {}, shared_bytes=GIB), classify.User(uid, "ann")
    assert classify.request_for(read(""), asked, user, {"default": GIB}).shared_bytes == exempt


def test_the_shipped_file_shows_the_true_defaults(read):
    shipped = (ROOT / "cgroups/enforcer.toml").read_text().partition("# A class takes")[0]
    spelled_out = read(re.sub(r"(?m)^# (?!floor)(\w+ = )", r"\1", shipped))
    assert spelled_out == read("")


def test_a_class_is_chosen_by_name_or_by_match_and_fills_in_the_request(read):
    def request(**asked):
        asked = Submission(**{"command": ["nuke"], "env": {}} | asked)
        return classify.request_for(config, asked, classify.User(7, "ann"), {"default": 48 * GIB})

    config = read(CLEAN)
    matched = request(env={"CUE_LAYER": "comp_1"})
    assert (matched.kind, matched.memory, matched.max) == ("comp", 4 * GIB, 24 * GIB)
    assert request(kind="comp") == matched
    assert request(kind="comp", memory="1G", max="1T") == replace(matched, memory=GIB)
    assert (request().kind, request().memory) == ("nuke", None)


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        (["/opt/bin/samtools", "sort", "a.bam"], "samtools sort"),
        (["gzip", "a.txt"], "gzip"),
        (["env", "A=1", "python3", "-u", "jobs/train.py", "7"], "python3 train.py"),
        (["bash", "-c", "cd /x && bwa mem ref.fa | gzip; echo ok"], "bwa mem"),
        (["sh", "-c", "hog; echo ok"], "hog"),
        (["nice", "-n", "10", "timeout", "1h", "blender", "-b"], "blender"),
        (["sh", "-c", "OUT=/x; [ -f x ] || bwa mem"], "bwa mem"),
        (["sh", "-c", "cd /x >/dev/null 2>&1 && bwa mem"], "bwa mem"),
        (["sh", "-c", "for f in a b; do bwa mem $f; done"], "bwa mem"),
        (["sh", "-c", "if [ -f x ]; then bwa mem; fi"], "bwa mem"),
        (["sh", "-c", "# don't\nrm -f o\nX='a b' T=$(date +%s) bwa mem 'cut sh"], "bwa mem"),
        (["bash", "-euo", "pipefail", "-c", "timeout -s KILL 1h blender"], "blender"),
        (["bash", "-e", "job.sh", "-c", "x"], "bash job.sh"),
        (["python3.11", "-W", "ignore", "train.py"], "python3.11 train.py"),
        ([], "task"),
    ],
)
def test_the_default_class_is_the_tool_and_its_subcommand(command, kind):
    assert " ".join(tool_of(command)) == kind
