import pytest

from enforcer.errors import Refused
from enforcer.policy.causes import Attempts, Cause
from enforcer.policy.model import Do, Request, State
from enforcer.units import MIB, Size, parse_size
from tests.unit.farm import Farm


def test_priority_goes_first_then_the_user_who_holds_least():
    farm = Farm()
    farm.submit(500, user=1)
    holder = farm.submit(500, user=3)
    more, fair, urgent = farm.submit(500, user=1), farm.submit(500, user=2), None
    urgent = farm.submit(500, user=1, priority=1)
    for leaving, starting in ((holder, urgent), (urgent, fair), (fair, more)):
        farm.end(leaving)
        assert farm.told(Do.ADMIT)[-1] is starting


@pytest.mark.parametrize("small", [{}, {"user": 2}, {"priority": 2}], ids=str)
def test_a_stream_of_small_tasks_does_not_starve_a_large_one(small):
    farm = Farm()
    running = [farm.submit(100, **small) for _ in range(10)]
    large = farm.submit(900)
    for _ in range(300):
        running.append(farm.submit(100, **small))
        farm.step(1)
        if oldest := next((task for task in running if task.state is State.RUNNING), None):
            farm.end(oldest)
    assert large.state is State.RUNNING


def test_a_small_task_passes_when_it_fits_beside_the_one_it_passes():
    farm = Farm()
    farm.submit(500)
    farm.submit(800)
    assert [farm.submit(150).state for _ in range(2)] == [State.RUNNING, State.WAITING]


def test_a_request_for_the_whole_pool_holds_other_users_up_only_briefly():
    farm = Farm()
    farm.submit(100, user=1)
    farm.submit(1000, user=1)
    farm.step(3000)
    other = farm.submit(100, user=2)
    farm.step(16)
    assert other.state is State.RUNNING


def test_auto_starts_cold_learns_and_keeps_to_a_minimum():
    farm = Farm(4000)
    assert farm.complete(None, 1000, kind="a").reserved == 256 * MIB
    assert farm.submit(kind="a").reserved == 1150 * MIB
    assert farm.submit(kind="a", user=1).reserved == 256 * MIB
    farm.complete(None, 1, kind="b")
    assert farm.submit(kind="b").reserved == 16 * MIB


@pytest.mark.parametrize("leak", [900, 5000], ids=["finishes", "is killed"])
def test_a_leak_is_not_learned_as_normal(leak):
    farm = Farm(4000)
    for _ in range(4):
        farm.complete(None, 100, kind="a")
    leaker = farm.submit(None, leak, kind="a")
    farm.end(leaker)
    assert farm.submit(kind="a").reserved <= 200 * MIB


def test_hundreds_of_tiny_declarations_are_booked_at_what_they_use():
    farm = Farm(2000)
    tasks = [farm.queue(0.001, kind="actor") for _ in range(300)]
    for _ in range(30):
        farm.step(1)
        for task in farm.pool.active():
            farm.use(task, 50)
    running = [task for task in tasks if task.state is State.RUNNING]
    assert not farm.told()
    assert 33 <= len(running) <= 40
    assert all(task.reserved >= 50 * MIB for task in running)


def test_a_class_that_outgrows_its_declaration_delays_newcomers_but_never_bars_them():
    farm = Farm(400)
    for _ in range(3):
        farm.complete(100, 300, kind="a")
    tasks = [farm.submit(100, kind="a") for _ in range(4)]
    assert len(farm.pool.active()) == 1
    honest = farm.queue(200, priority=1)
    farm.step()
    assert honest.state is State.RUNNING
    farm.end(honest)
    farm.step(25)
    assert all(task.reserved == 100 * MIB for task in tasks)


def test_a_groups_slots_are_kept():
    farm = Farm()
    tasks = [farm.submit(10, group="g", slots=2) for _ in range(4)]
    farm.end(tasks[0])
    assert farm.told(Do.ADMIT) == tasks[:3]


def test_backfill_is_promoted_oldest_first():
    farm = Farm()
    farm.complete(600, 10, kind="a")
    owner = farm.submit(600, kind="a")
    old, young = (farm.submit(600, kind="a", backfill=True) for _ in range(2))
    assert old.backfill and young.state is State.RUNNING
    farm.end(owner)
    assert (old.reserved, young.reserved) == (600 * MIB, 0)


@pytest.mark.parametrize(
    ("peak", "most", "wanted"), [(60, 900, 160), (400, 900, 600), (400, 500, 500), (501, 500, 0)]
)
def test_a_retry_grows_from_the_real_peak_up_to_max(peak, most, wanted):
    task = Farm().submit(50, peak, overboard=0, max=most * MIB)
    assert task.verdict.next_memory == (wanted * MIB or None)


def test_an_eviction_costs_no_retry_and_in_the_end_backfill_is_given_up():
    attempts = Attempts(retries=1, backfill=True)
    modes = [attempts.again(Cause.BACKFILL, 5) and attempts.backfill for _ in range(3)]
    assert modes == [True, True, False]
    assert attempts.again(Cause.POOL, 9)
    assert not attempts.again(Cause.POOL, 20)
    assert attempts.memory == 9


def test_pools_that_ask_for_more_than_the_host_has_are_cut_in_proportion():
    farm = Farm(900, total=1344)
    farm.governor.configure(farm.governor.rules, {"other": Size(1500 * MIB)})
    farm.step()
    assert [pool.capacity // MIB for pool in farm.governor.pools.values()] == [450, 750]


def test_memory_that_no_task_owns_is_not_promised():
    farm = Farm()
    task = farm.queue(800)
    farm.pool.demand = 300 * MIB
    farm.governor.decide(farm.now)
    assert task.state is State.WAITING


def test_one_decision_starts_only_a_few_however_many_wait():
    farm = Farm(10_000)
    for priority in range(1000):
        farm.queue(5, user=1, priority=-priority)
    assert len(farm.governor.decide(farm.now)) <= 16
    for _ in range(300):
        farm.step(1)
    assert len(farm.pool.active()) == 1000


def test_a_retry_asks_for_no_more_than_its_user_may_reserve():
    farm = Farm(user_cap=Size(400 * MIB))
    task = farm.submit(300, user=7, overboard=0.1, using=350)
    assert task.verdict.next_memory == 400 * MIB


def test_one_off_classes_do_not_crowd_out_the_one_in_use():
    farm = Farm()
    for number in range(600):
        farm.complete(None, 20, kind="main" if number % 100 == 0 else f"job{number}.sh")
    assert len(farm.governor.sizing.habits(Request("", kind="main")).samples) == 6


def test_a_tiny_task_is_booked_as_low_as_the_configured_minimum():
    farm = Farm(cold_start=MIB, minimum=MIB)
    farm.submit(using=0.5)
    farm.step(5)
    assert farm.pool.booked == MIB


def test_the_size_that_a_refusal_advises_starts():
    farm = Farm(None, total=16_000)
    farm.outside = 1000
    farm.step()
    with pytest.raises(Refused) as refusal:
        farm.submit(16_000)
    advised = parse_size(refusal.value.fix.split()[2]).of(0) / MIB
    assert advised > 13_000
    assert farm.submit(advised).state is State.RUNNING


def test_a_retry_still_fits_after_the_host_has_lost_a_little():
    farm = Farm(None, total=16_000)
    killed = farm.submit(100, 12_000, overboard=0)
    farm.outside = 200
    farm.end(killed)
    assert farm.submit(killed.verdict.next_memory / MIB).state is State.RUNNING


def test_a_user_who_starts_tasks_at_once_does_not_starve_the_queue():
    farm = Farm()
    running = [farm.submit(100, user=1, at_once=True) for _ in range(10)]
    waiter = farm.submit(400, user=2)
    for _ in range(10):
        running.append(farm.submit(100, user=1, at_once=True))
        farm.end(running.pop(0))
    assert waiter.state is State.RUNNING
    assert farm.pool.booked_by_user[1] == 600 * MIB


def test_only_the_largest_residues_are_kept_by_name():
    farm = Farm(100_000)
    for mib in range(2, 302):
        farm.end(farm.submit(5), residue=mib)
    assert sorted(task.demand // MIB for task in farm.governor.tasks.values()) == [*range(46, 302)]
