import gzip
import json
import random
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from enforcer.cli import main


def line(kind="a", declared=600, duration=10, usage=((0, 100),)):
    task = {"class": kind, "reserved_mib": declared, "duration_s": duration, "usage": usage}
    return json.dumps(task) + "\n"


@pytest.fixture
def simulate(tmp_path):
    def simulate(text, options="", name="trace.jsonl"):
        data = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        arguments = ["simulate", str(tmp_path / name), "--pool", "1000M", "--json"]
        result = CliRunner().invoke(main, arguments + options.split(), catch_exceptions=False)
        return result.output if result.exit_code else json.loads(result.output)

    return simulate


def test_by_hand_one_at_a_time_without_backfill_and_all_at_once_with_it(simulate):
    plain, filled = simulate(line() * 6), simulate(line() * 6, "--backfill")
    assert plain["makespan_s"] == plain["baselines"]["hard_limits"]["makespan_s"] == 60
    assert (filled["makespan_s"], filled["completed"], filled["kills"]) == (20, 6, 0)
    assert simulate(line() * 6, "--backfill --slots 1")["makespan_s"] == 60


def test_by_hand_each_policy_picks_its_own_victim(simulate):
    honest = line("honest", 700, 20, [(0, 650)])
    result = simulate(honest + line("over", 300, 10, [(0, 320), (5, 400)]))
    figures = [
        (each["kills"], each["kills_within_reservation"], each["lost_work_s"], each["completed"])
        for each in (result, *result["baselines"].values())
    ]
    assert figures == [(1, 0, 5, 2), (1, 0, 0, 2), (1, 1, 5, 2)]


def test_a_task_that_can_never_fit_fails_and_the_rest_go_on(simulate):
    result = simulate(line(declared=2000) + line(usage=[(0, 2000)]) + line(declared=None))
    assert (result["completed"], result["failed"]) == (1, 2)


@pytest.mark.parametrize("seed", range(5))
def test_random_traces_complete_and_nobody_dies_within_a_reservation(simulate, seed):
    chance = random.Random(seed)
    lines = [
        line(kind, 40 * size, 30, [(at, chance.randint(1, 60 * size)) for at in range(0, 30, 5)])
        for kind, size in chance.choices([("a", 1), ("b", 4), ("c", 10)], k=200)
    ]
    result = simulate("".join(lines), "--backfill")
    assert (result["completed"], result["kills_within_reservation"]) == (200, 0)
    assert result["makespan_s"] < result["baselines"]["hard_limits"]["makespan_s"]


def test_a_trace_as_people_save_it_reads_like_a_clean_one(simulate):
    clean = line() + line("b")
    for text in ("\ufeff" + clean.replace("\n", "\r\n\r\n"), clean.replace("class", "Class")):
        assert simulate(text) == simulate(text, name="t.gz") == simulate(clean)


@pytest.mark.parametrize(
    "bad",
    ["{", "[]", "{}", line(duration=-1), line(usage=[(5, 1), (2, 1)]), line(usage=[(0, "1")])],
)
def test_a_malformed_line_is_named_by_number(simulate, bad):
    assert "trace.jsonl: line 3: " in simulate(line() + "\n" + bad)


def test_the_picture_has_a_panel_for_each_policy(simulate, tmp_path):
    simulate(line() * 3, f"--svg {tmp_path}/pool.svg")
    assert len(ElementTree.parse(tmp_path / "pool.svg").findall("{*}polygon")) == 6
