"""The commands that need no daemon."""

import pytest
from click.testing import CliRunner

from enforcer.cli import main
from enforcer.config.load import load
from enforcer.units import GIB
from tests.unit.test_report import fill


def enforcer(arguments):
    return CliRunner().invoke(main, arguments.split(), catch_exceptions=False)


@pytest.fixture(autouse=True)
def limits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ENFORCER_SOCKET", f"{tmp_path}/nobody.sock")
    (tmp_path / "limits").write_text(f'[history]\npath = "{tmp_path}/h #?%"\n')
    return tmp_path / "limits"


@pytest.mark.parametrize("arguments", ["batch missing", "run --memroy 1G true"])
def test_a_usage_error_is_not_mistaken_for_a_tasks_status(arguments):
    assert enforcer(arguments).exit_code == 125


@pytest.mark.parametrize("name", ["t.jsonl", "t.jsonl.gz"])
def test_an_export_can_be_simulated_and_survives_one_that_fails(tmp_path, name):
    fill(f"{tmp_path}/h #?%", 9)
    assert enforcer(f"history --config limits --export {name}").exit_code == 0
    (tmp_path / "h #?%").unlink()
    assert enforcer(f"history --config limits --export {name}").exit_code == 1
    assert enforcer(f"simulate {name} --json").output.count('"completed": 9') == 3
    full = enforcer(f"simulate {name} --svg /dev/full")
    assert (full.exit_code, "No space left" in full.output) == (1, True)


def test_the_baselines_start_an_undeclared_task_in_a_small_pool(tmp_path):
    task = '{"class": "a", "reserved_mib": null, "duration_s": 9, "usage": [[0, 20]]}'
    (tmp_path / "t").write_text(task)
    assert enforcer("simulate t --pool 200M --json").output.count('"completed": 1') == 3


def test_a_suggestion_for_a_configured_class_takes_effect(tmp_path, limits):
    fill(f"{tmp_path}/h #?%")
    limits.write_text(limits.read_text() + '[[class]]\nname = "blender"\nmemory = "2G"\n')
    (tmp_path / "limits.d").mkdir()
    suggested = enforcer("report --config limits").output.partition("their own:")[2]
    (tmp_path / "limits.d/suggested.toml").write_text(suggested)
    assert load("limits").classes[0].memory.fixed < GIB


def test_check_names_the_classes_that_differ_from_the_hosts_mode(limits):
    limits.write_text('[host]\nmode = "observe"\n[[class]]\nname = "a"\nmode = "enforce"')
    assert "killed, except in class a" in enforcer("check limits").output
