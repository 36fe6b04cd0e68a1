from pathlib import Path

import pytest

from enforcer.batch.journal import Journal
from enforcer.batch.lines import Line, Reader
from enforcer.errors import EnforcerError

CLEAN = "echo a -- b\n--class 'x -- y' --memory=1G -- echo é\necho a -- b\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "jobs").write_bytes(text.encode(encoding))
        with open(tmp_path / "jobs") as file:
            reader, lines = Reader(file.fileno(), "jobs"), []
            while not reader.ended:
                lines += reader.read()
        if reader.error:
            raise reader.error
        return [line[1:] for line in lines]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").strip(),
        "# note\n\n " + CLEAN.replace("\n", " \t\n\n"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, text):
    assert read(text) == [
        ("echo a -- b", 1, {}),
        ("echo é", 1, {"kind": "x -- y", "memory": "1G"}),
        ("echo a -- b", 2, {}),
    ]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--memory 1G echo", "no ` -- `"),
        ("--memory lots -- echo", "not a size"),
        ("--memroy 1G -- echo", "--memroy"),
        ("x" * 10**6, "longer than 120 KiB"),
    ],
    ids=range(4),
)
def test_a_bad_line_is_named_by_number(read, line, said):
    with pytest.raises(EnforcerError, match=f"jobs: line 2: .*{said}"):
        read(f"true\n{line}\n")


def test_utf_16_is_refused_before_anything_runs(read):
    with pytest.raises(EnforcerError, match="UTF-8"):
        read(CLEAN, "utf-16")


def test_job_log_version_1_resumes_even_when_torn_and_no_log_is_overwritten(tmp_path):
    stored = (Path(__file__).parent / "stored/jobs-1.jsonl").read_text()
    (tmp_path / "jobs.jsonl").write_text(stored + '{"line": 3, "comm')
    (tmp_path / "2.4.out").touch()
    journal = Journal(tmp_path, resume=True)
    assert journal.done == {("echo a", 1)}
    assert journal.new_logs(Line(2, "false", 1, {})) == f"{tmp_path}/2.5"
    assert Journal(tmp_path, resume=True).done == {("echo a", 1)}
    assert not Journal(tmp_path, resume=False).done
    assert not Journal(tmp_path, resume=True).done


@pytest.mark.parametrize(
    "entry",
    ['{"version": 2}', "7", "[]", '{"a": 1}', '{"status": 0, "command": "a", "repeat": "b"}'],
)
def test_a_job_log_that_is_not_ours_is_refused_and_left_as_it_is(tmp_path, entry):
    (log := tmp_path / "jobs.jsonl").write_text(f"{entry}\n")
    with pytest.raises(EnforcerError, match="line 1 is not one of ours"):
        Journal(tmp_path, resume=True)
    assert log.read_text() == f"{entry}\n"
