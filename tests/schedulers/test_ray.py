"""A real two-node Ray cluster: both nodes on one address, with a pool each."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import ray

import enforcer.integrations.ray as enforced
from tests.guest.harness import MIB, Daemon, enforcer, processes, until
from tests.manual import examples
from tests.schedulers.ray_cluster import cluster

POOLS = '[pool.a]\ncapacity = "500M"\n[pool.b]\ncapacity = "500M"\n'


@pytest.fixture(scope="module")
def nodes(shared_daemon):
    shared_daemon.stop()
    daemon = Daemon("/run/disk/ray").start(POOLS)
    with cluster(["a", "b"], memory_mib=500, cpus=2):
        exec(*examples("ray", "python"))
        yield daemon
        ray.shutdown()
    daemon.stop()


@pytest.fixture
def daemon(nodes, here):
    yield nodes
    print(nodes.log()[-1000:])
    nodes.settles()
    assert not processes("hog")
    until(lambda: ray.available_resources().get("CPU") == 4, 60, "the ballast is gone")


def hog(words, node=None, mib=None, name="hog", **options):
    """A task whose child does the work."""

    def work(folder):
        with open(f"{folder}/runs", "a") as runs:
            print(name, file=runs)
        subprocess.run(["hog", *words.split()], cwd=folder, check=True)
        return os.environ["ENFORCER_POOL"]

    options |= {"resources": {node: 1}} if node else {}
    options |= {"memory": mib * MIB} if mib else {}
    return ray.remote(name=name, **options)(work)


def test_the_old_leaker_dies_with_its_child_and_the_caller_learns_why(daemon, here):
    leaker = hog("grow=150 await=go rate=100 grow=2000", "a", 200, "leaker").remote(here)
    assert daemon.task("leaker", 150)["reserved_bytes"] == 200 * MIB
    newest = hog("grow=80 mark=go await=done", "a", 100, "newest").remote(here)
    with pytest.raises(ray.exceptions.OutOfMemoryError, match="reservation of 200M") as raised:
        ray.get(leaker, timeout=120)
    assert "hog (pid" in str(raised.value)
    assert len(processes("hog")) == 1
    Path("done").touch()
    assert ray.get(newest) == "a"
    assert Path("runs").read_text().split() == ["leaker", "newest"]


def test_totals_add_up_and_a_retry_with_more_goes_where_there_is_room(daemon, here):
    holder = hog("how=shared grow=280 await=done", "a", 300, "holder").remote(here)
    daemon.task("holder", 280)
    status = json.loads(enforcer("inspect --ray --json").stdout)
    assert len({node["NodeManagerAddress"] for node in ray.nodes()}) == 1
    assert sorted(pool["name"] for pool in status["pools"]) == ["a", "b"]
    totals = status["totals"]
    assert (totals["capacity_bytes"], totals["reserved_bytes"]) == (1000 * MIB, 300 * MIB)

    node_a = next(node["NodeID"] for node in ray.nodes() if "a" in node["Resources"])
    prefer_a = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
        node_a, soft=True, _spill_on_unavailable=True
    )
    hungry = hog("grow=300", None, 50, "hungry", max_retries=0, scheduling_strategy=prefer_a)
    assert enforced.call(hungry, here) == "b"
    assert Path("runs").read_text().count("hungry") == 2
    Path("done").touch()
    assert ray.get(holder) == "a"


def test_leftovers_and_the_object_store_are_not_blamed_on_the_next_task(daemon):
    @ray.remote(resources={"b": 1}, memory=100 * MIB)
    def untidy():
        os.kept = b"x" * (60 * MIB)
        return os.getpid(), b"y" * (30 * MIB)

    @ray.remote(resources={"b": 1}, memory=20 * MIB, name="tidy")
    def tidy():
        from enforcer.client import Client

        for _ in range(3):
            ray.put(bytes(20 * MIB))
        return os.getpid(), Client().inspect("tidy")["used_bytes"]

    first, (second, used) = ray.get(untidy.remote())[0], ray.get(tidy.remote())
    assert first == second
    assert used < 25 * MIB


def test_a_full_node_stops_attracting_work_and_a_cancel_is_released_once(daemon, here):
    borrower = hog("grow=470 hold", "a", 20, "borrower").remote(here)
    daemon.task("borrower", 470)
    until(lambda: any(pool["closed"] for pool in enforced.inspect()["pools"]))
    spread = hog("sleep=0.5", None, 20, "spread", scheduling_strategy="SPREAD")
    assert set(ray.get([spread.remote(here) for _ in range(4)])) == {"b"}
    for _ in range(2):
        ray.cancel(borrower, force=True)


@pytest.mark.timeout(900)
def test_actors_that_declare_next_to_nothing_wait_and_the_running_ones_live(daemon):
    @ray.remote(num_cpus=0, memory=1024, resources={"a": 1})
    class Tiny:
        def __init__(self):
            self.held = b"x" * (110 * MIB)

        def grow(self, mib):
            self.more = b"x" * (mib * MIB)

    actors = [Tiny.remote() for _ in range(5)]
    calls = {actor.grow.remote(0): actor for actor in actors}
    ready, _ = ray.wait(list(calls), num_returns=3, timeout=600)
    until(lambda: daemon.inspect()["waiting"], 120)
    assert len(ray.get(ready)) == 3
    assert not [kill for kill in daemon.inspect()["kills"] if "Tiny" in kill["name"]]

    with pytest.raises(enforced.OutOfMemory, match="Tiny"):
        ray.get(calls[ready[0]].grow.remote(600))
    ray.kill(calls[ready[1]])
    assert ray.get(ray.wait([call for call in calls if call not in ready], timeout=120)[0]) == [
        None
    ]
    for actor in actors:
        ray.kill(actor)
