"""Fuzzes everything that reads outside input: any exception but our own is a finding.

python -m tests.fuzz [libFuzzer's options]
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["enforcer", "tomllib"]):
    from enforcer import protocol, units
    from enforcer.batch.lines import Reader
    from enforcer.config import classify
    from enforcer.config.describe import describe
    from enforcer.config.load import Draft
    from enforcer.errors import EnforcerError
    from enforcer.policy.governor import Governor
    from enforcer.policy.model import HostReading
    from enforcer.simulator import trace

LIMITS = b"""[host]\nfloor = "5%"\nprotect = ["a*"]\n[pool.default]\ncapacity = "48G"
[users]\nmax_reserved = "50%"\n[sizing]\nretry_factor = 1.5\n[defaults]\ngrace = "3s"
[[class]]\nname = "comp"\nmemory = "4G"\noverboard = "60%"\nstop_signal = "USR1"
match.env.L = "c*"\nmatch.command = "a b"\n"""
SCRATCH = tempfile.TemporaryDirectory()
FILE = Path(SCRATCH.name, "input")


def limit_file(data):
    draft = Draft()
    draft.add("limits", data)
    config = draft.finish()
    assert all(line.isprintable() for line in describe(config))
    return config


CONFIG = limit_file(LIMITS)


def size(data):
    text = data.decode(errors="replace")
    with suppress(EnforcerError):
        assert 0 <= units.parse_duration(text) <= units.LONGEST_S
    held = units.parse_size(text).of(units.GIB)
    if held < 1 << 59:
        assert abs(units.parse_size(units.format_size(held)).fixed - held) <= held / 16


def request(data):
    asked = protocol.submission(protocol.decode_request(data))
    governor = Governor(CONFIG.rules, CONFIG.pools)
    governor.observe_host(HostReading(64 * units.GIB, 60 * units.GIB))
    user = classify.User(1000, "ann")
    wanted = classify.request_for(CONFIG, asked, user, {"default": 48 * units.GIB})
    assert wanted.priority <= 0
    governor.submit("id", wanted, 0)
    governor.decide(0)
    assert 0 <= governor.pools["default"].reserved <= 24 * units.GIB


def batch_file(data):
    FILE.write_bytes(data)
    with FILE.open() as file:
        reader = Reader(file.fileno(), "jobs")
        while not reader.ended:
            assert all(line.command and "\0" not in line.command for line in reader.read())
    if reader.error:
        raise reader.error


def trace_file(data):
    FILE.write_bytes(data)
    assert all(len(job.seconds) == len(job.usage) for job in trace.read(str(FILE)))


SEEDS = {
    size: b"1.5 GiB",
    limit_file: LIMITS,
    request: b'{"op":"submit","command":["sh","-c","cd x; a b"],"env":{"L":"c"},"memory":"1G",'
    b'"max":"5%","priority":0,"kind":"k","wait_s":1.5,"slots":2,"group":"g","backfill":true}',
    batch_file: b"# x\necho a\r\n--class 'a b' --memory=1G -- echo b\n",
    trace_file: b'{"class":"a","reserved_mib":5,"duration_s":9,"usage":[[0,1],[2,3]]}\n',
}
TARGETS = list(SEEDS)


def one_input(data):
    try:
        TARGETS[sum(data[:1]) % len(TARGETS)](data[1:])
    except EnforcerError as error:
        assert (error.problem + error.fix).isprintable()


if __name__ == "__main__":
    corpus = Path(SCRATCH.name, "corpus")
    corpus.mkdir()
    for number, seed in enumerate(SEEDS.values()):
        (corpus / str(number)).write_bytes(bytes([number]) + seed)
    atheris.Setup([*sys.argv, "-timeout=10", "-artifact_prefix=build/", str(corpus)], one_input)
    atheris.Fuzz()
