"""In the driver: the one line of set-up, retries with more memory, and the cluster's totals."""

import threading
import time
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from enforcer.errors import EnforcerError
from enforcer.integrations.ray import errors
from enforcer.integrations.ray.agent import EnforcerAgent
from enforcer.policy.causes import Attempts
from enforcer.protocol import Message

HOOK = "enforcer.integrations.ray.worker.install"
NEW_NODES_S = 5.0

_agents: dict[str, Any] = {}
_lock = threading.Lock()


def _place_agents() -> dict[str, Any]:
    """One for each node, by id: many nodes may share an address."""
    with _lock:
        nodes = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        for node in _agents.keys() - nodes:
            del _agents[node]
        for node in nodes - _agents.keys():
            here = NodeAffinitySchedulingStrategy(node, soft=False)
            actor = ray.remote(num_cpus=0, max_restarts=-1, scheduling_strategy=here)(EnforcerAgent)
            _agents[node] = actor.remote()
        return dict(_agents)


def _follow_nodes(job: str) -> None:
    with suppress(ray.exceptions.RayError):
        while True:
            time.sleep(NEW_NODES_S)
            if not ray.is_initialized() or ray.get_runtime_context().get_job_id() != job:
                return
            _place_agents()


def init(*arguments: Any, runtime_env: dict[str, Any] | None = None, **options: Any) -> Any:
    """`ray.init`, with every task and actor of the job under enforcer."""
    runtime_env = dict(runtime_env or {})
    if runtime_env.setdefault("worker_process_setup_hook", HOOK) != HOOK:
        raise EnforcerError(
            "the job has a worker_process_setup_hook of its own",
            f"pass none here, and preload yours; or call {HOOK}() from it and use ray.init",
        )
    context = ray.init(*arguments, runtime_env=runtime_env, **options)
    errors.install()
    _agents.clear()
    inspect()  # Fails now, and not silently later, if a node has no daemon.
    job = ray.get_runtime_context().get_job_id()
    threading.Thread(target=_follow_nodes, args=(job,), daemon=True).start()
    return context


def call(function: Any, /, *arguments: Any, retries: int = 2, **named: Any) -> Any:
    """Runs a remote function and returns its result. After a memory kill it runs it again with
    a larger `memory=`, on whichever node has room for that."""
    attempts, attempt = Attempts(retries, backfill=False), function
    while True:
        ref = attempt.remote(*arguments, **named)
        try:
            return ray.get(ref)
        except errors.OutOfMemory as error:
            largest = max(
                node["Resources"].get("memory", 0) for node in ray.nodes() if node["Alive"]
            )
            wanted = error.next_memory and min(error.next_memory, int(largest))
            helps = wanted and wanted >= error.receipt["verdict"]["demand_bytes"]
            own = error.receipt["tag"] == ref.task_id().hex()
            if not own or not attempts.again(error.cause, wanted if helps else None):
                raise
            attempt = function.options(memory=attempts.memory) if attempts.memory else attempt


def inspect() -> Message:
    """Every node's pool, tasks and kills, and their totals. A pool counts once, by its id."""
    agents = _place_agents()
    pools: dict[str, Message] = {}
    cluster: Message = {"tasks": [], "waiting": [], "residue": [], "kills": []}
    answers = ray.get([agent.status.remote() for agent in agents.values()])
    for node, status in zip(agents, answers, strict=True):
        (pool,) = status["pools"]
        if pool["id"] not in pools:
            pools[pool["id"]] = pool | {"nodes": []}
            for key, tasks in cluster.items():
                tasks += status[key]
        pools[pool["id"]]["nodes"].append(node)
    keys = [key for key in answers[0]["pools"][0] if key.endswith("_bytes")]
    totals = {key: sum(pool[key] for pool in pools.values()) for key in keys}
    return {"totals": totals, "pools": list(pools.values()), **cluster}
