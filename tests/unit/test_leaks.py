import random

import pytest

from enforcer.policy.leaks import Trend
from enforcer.policy.model import Do
from enforcer.units import MIB
from tests.unit.farm import Farm

WINDOW_S = 25 * 60


def first_warning(demand_mib, hours=3):
    trend = Trend(WINDOW_S, 0)
    for second in range(hours * 3600):
        if leak := trend.add(int(demand_mib(second) * MIB), False, second):
            return second, leak.bytes_per_s
    return None, 0


def background(seed):
    """A large task, with noise and a sawtooth each far larger than a minute's leak."""
    chance = random.Random(seed)
    period, tooth, noise = chance.uniform(5, 280), chance.uniform(0, 800), chance.uniform(0, 100)
    return lambda second: 2000 + tooth * (second % period) / period + chance.uniform(0, noise)


@pytest.mark.parametrize("seed", range(40))
def test_five_megabytes_every_twenty_seconds_is_caught_within_half_an_hour(seed):
    base = background(seed)
    when, rate = first_warning(lambda second: base(second) + 5 * (second // 20))
    assert when <= 30 * 60
    assert rate == pytest.approx(MIB / 4, rel=0.25)


@pytest.mark.parametrize("seed", range(20))
def test_noise_a_sawtooth_a_ramp_and_a_step_are_no_leak(seed):
    base = background(seed)
    assert not first_warning(lambda s: base(s) + min(s, 600) + 900 * (s > 4000))[0]


def test_a_leak_ten_times_slower_is_caught_too():
    assert first_warning(lambda second: 500 + second / 40, hours=5)[0]


def test_a_leaker_is_warned_about_again_only_when_it_has_doubled():
    farm = Farm(100_000, total=200_000)
    task = farm.submit(90_000)
    for step in range(600):
        farm.step(20)
        farm.use(task, 500 + 5 * step)
    assert farm.told(Do.WARN) == [task, task]


def test_observe_mode_records_one_would_be_kill_and_does_nothing():
    farm = Farm()
    small, runaway, extra = (farm.submit(mib, 20, observe=True) for mib in (10, 900, 900))
    for mib in range(900, 3000, 100):
        farm.use(runaway, mib)
    assert farm.told(Do.SPARE) == [runaway]
    assert {do for do, _ in farm.actions}.isdisjoint({Do.KILL, Do.STOP, Do.FREEZE})
    assert farm.told(Do.ADMIT) == [small, runaway, extra]
    farm.governor.switch(runaway, False, farm.now)
    farm.step()
    assert farm.told() == [runaway]
