import random

import pytest

from enforcer.policy import victims
from enforcer.policy.causes import Cause
from enforcer.policy.model import Do, Request, State, Task
from enforcer.units import GIB, MIB
from tests.unit.farm import Farm


def test_the_one_furthest_over_its_reservation_dies_not_the_biggest_or_the_newest():
    farm = Farm()
    runaway, biggest = farm.submit(100, 250), farm.submit(600, 620)
    farm.submit(100, 50)
    farm.use(biggest, 710)
    assert farm.told() == [runaway]
    assert runaway.verdict.shortage == 10 * MIB


def test_memory_on_its_way_back_counts_as_free_until_it_stops_coming():
    farm = Farm()
    first, second, lender = farm.submit(10, 400), farm.submit(10, 300), farm.submit(900)
    farm.use(lender, 310)
    farm.use(lender, 400)
    assert farm.told() == [first]
    farm.step(1.1)
    assert farm.told() == [first, second]


def test_memory_parked_by_a_kill_does_not_cost_a_second_one():
    farm = Farm(None, total=1000)
    first, _, lender = farm.submit(10, 100), farm.submit(10, 90), farm.submit(800)
    farm.use(lender, 670)
    farm.parked = 100
    farm.end(first)
    farm.step(5)
    assert farm.told() == [first]


@pytest.mark.parametrize("seed", range(50))
def test_the_set_frees_enough_and_nobody_in_it_could_be_spared(seed):
    chance = random.Random(seed)
    tasks = [
        Task(str(n), Request("t", priority=chance.randint(0, 2)), 0, demand=chance.randint(1, 99))
        for n in range(30)
    ]
    short = chance.randint(1, 600)
    chosen = victims.choose(victims.debtors(tasks, 10), short, 10)
    freed = sum(task.demand for task in chosen)
    assert freed >= short > freed - min(task.demand for task in chosen)
    if sum(task.demand for task in tasks if not task.request.priority) >= short:
        assert {task.request.priority for task in chosen} == {0}


def test_backfill_goes_before_borrowers_and_the_youngest_first():
    farm = Farm()
    for _ in range(3):
        farm.complete(100, 10, kind="known")
    borrower, lender = farm.submit(100, 300, kind="known"), farm.submit(900, kind="known")
    _, young = (farm.submit(100, 100, backfill=True, kind="known") for _ in range(2))
    farm.use(lender, 510)
    assert farm.told() == [young]
    assert young.verdict.cause is Cause.BACKFILL
    assert borrower.state is not State.DYING


def test_a_task_that_will_not_die_gets_three_attempts_in_three_minutes_and_stays_booked():
    farm = Farm()
    stuck = farm.submit(800, 200, max=900 * MIB)
    farm.governor.stop(stuck, Cause.CANCELLED, farm.now)
    for _ in range(179):
        farm.step(1)
    assert (farm.told(), stuck.state) == ([stuck] * 3, State.DYING)
    farm.step(1.1)
    farm.step(3600)
    assert (farm.told(), farm.told(Do.GIVE_UP)) == ([stuck] * 3, [stuck])
    assert farm.submit(801).state is State.WAITING
    assert farm.submit(800).state is State.RUNNING


def test_a_small_dip_under_the_floor_evicts_no_honest_task():
    farm = Farm(None, total=1000)
    old, young = farm.submit(400, 400), farm.submit(400, 400)
    farm.outside = 90
    farm.step()
    assert not farm.told()
    farm.outside = 110
    farm.step()
    assert (farm.told(), young.verdict.cause) == ([young], Cause.BYSTANDER)
    assert old.state is State.RUNNING


@pytest.mark.parametrize(("total", "floor"), [(1, 128 * MIB), (40, 2 * GIB), (512, 4 * GIB)])
def test_the_floor_scales_with_the_host(total, floor):
    assert Farm(None, total=total * 1024).governor.host.floor == floor


def test_in_a_full_pool_only_refaulting_cache_earns_a_larger_grant():
    farm = Farm()
    task = farm.submit(100, 10)
    farm.pool.cache = 990 * MIB
    farm.use(task, 10, cache=90)
    granted = task.granted
    farm.use(task, 10, cache=granted // MIB - 10)
    assert task.granted == granted
    farm.use(task, 10, cache=granted // MIB - 10, refaulting=True)
    assert task.granted > granted
    assert not farm.told()


def test_a_borrower_that_seems_to_hold_only_tmpfs_still_goes_before_a_bystander():
    farm = Farm(None, total=2000)
    holder, lender = farm.submit(50), farm.submit(1500)
    farm.use(holder, 1200, residue=1199)
    farm.step(2)
    farm.use(lender, 720)
    assert farm.told() == [holder]


@pytest.mark.parametrize("vouched", [True, False])
def test_an_unbacked_size_protects_a_task_only_if_root_vouches_for_it(vouched):
    farm = Farm()
    borrower = farm.submit(200, 210)
    unbacked = farm.submit(900, 800, at_once=True, vouched=vouched)
    assert farm.told() == [borrower if vouched else unbacked]


def test_the_wall_makes_room_for_memory_that_no_task_owns():
    farm = Farm(total=2500)
    farm.submit(900)
    farm.pool.demand = 600 * MIB
    assert farm.governor.host.limits(farm.pool, None).brake >= 1500 * MIB


def test_overboard_does_not_apply_to_a_declaration_of_next_to_nothing():
    farm = Farm()
    farm.submit(0.001, 50, overboard=0.5)
    assert not farm.told()
