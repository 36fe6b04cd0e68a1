"""enforcer inspect"""

import json
import shlex
import time

import click

from enforcer import explanation, protocol
from enforcer.cli.options import json_option
from enforcer.cli.table import clip, table, wrap
from enforcer.client.connection import Connection
from enforcer.errors import EnforcerError
from enforcer.protocol import Message
from enforcer.units import format_duration, format_size, printable


def _sizes(view: Message, keys: str) -> list[str]:
    return [format_size(view[f"{key}_bytes"]) for key in keys.split()]


def _loan(task: Message) -> str:
    if task["borrowed_bytes"]:
        return "+" + format_size(task["borrowed_bytes"])
    return "-" + format_size(task["lent_bytes"]) if task["lent_bytes"] else "0"


def _state(task: Message) -> str:
    state: str = task["state"]
    if state == "running" and (task["would_be"] or task["leak"] or task["observed"]):
        return "spared" if task["would_be"] else "leaking" if task["leak"] else "observed"
    if state == "running" and task["reserved_bytes"] < task["requested_bytes"]:
        return "backfill" if task["backfill"] else "unbacked"
    return state


def _who(task: Message) -> list[str]:
    return [task["id"], clip(task["name"], 12), clip(task["user"], 8)]


def overview(status: Message) -> list[str]:
    if "totals" in status:
        capacity, reserved, used = _sizes(status["totals"], "capacity reserved used")
        lines = [f"cluster: {reserved} of {capacity} reserved, {used} in use", ""]
    else:
        total, available, floor = _sizes(status["host"], "total available floor")
        lines = [
            f"host: {available} of {total} available, floor {floor}, tier {status['tier']}",
            "",
        ]
    pools = [
        [clip(pool["name"], 16), *_sizes(pool, "capacity reserved granted used cache borrowed")]
        for pool in status["pools"]
    ]
    lines += table("POOL CAPACITY RESERVED GRANTED DEMAND CACHE BORROWED", pools, 1)
    tasks = [
        [*_who(task), _state(task), *_sizes(task, "reserved granted used cache peak"), _loan(task)]
        for task in status["tasks"]
    ]
    header = "TASK NAME USER STATE RESV GRANT USED CACHE PEAK LOAN"
    lines += ["", *(table(header, tasks, 4) if tasks else ["no tasks"])]
    for task in status["tasks"]:
        if task["leak"]:
            lines.append(wrap(f"leak in {task['id']}: {explanation.leak(task['leak'])}"))
    now = time.time()
    if waiting := [
        [*_who(task), *_sizes(task, "requested"), format_duration(now - task["submitted_at"])]
        for task in status["waiting"]
    ]:
        lines += ["", *table("WAITING NAME USER WANTS FOR", waiting, 3)]
    if residue := [[*_who(task), *_sizes(task, "used")] for task in status["residue"]]:
        lines += ["", *table("RESIDUE NAME USER TMPFS", residue, 3)]
    if kills := [
        [
            *_who(kill),
            kill["outcome"],
            *_sizes(kill, "reserved"),
            *_sizes(kill["verdict"], "demand"),
            format_duration(now - kill["submitted_at"] - kill["waited_s"] - kill["duration_s"]),
        ]
        for kill in status["kills"][-5:]
    ]:
        lines += ["", *table("KILLED NAME USER CAUSE RESV USED AGO", kills, 4)]
    return lines


def detail(task: Message) -> list[str]:
    facts = {key: task.get(key) for key in ("id", "name", "user", "class", "pool", "priority")}
    facts |= {"state": _state(task), "command": shlex.join(task.get("command", []))}
    for key in ("requested", "reserved", "granted", "used", "cache", "peak", "borrowed", "lent"):
        if f"{key}_bytes" in task:
            facts[key] = format_size(task[f"{key}_bytes"])
    facts |= {"outcome": task.get("outcome"), "cgroup": task.get("cgroup")}
    facts["events"] = ", ".join(f"{key} {count}" for key, count in task.get("events", {}).items())
    lines = [
        wrap(printable(f"{key:<10}{value}"), 10)
        for key, value in facts.items()
        if value not in (None, "")
    ]
    if task["leak"]:
        lines.append(wrap(f"leak      {explanation.leak(task['leak'])}", 10))
    if task.get("processes"):
        rows = [
            [clip("  " * each["depth"] + each["name"], 50), str(each["pid"]), *_sizes(each, "rss")]
            for each in task["processes"]
        ]
        lines += ["", *table("PROCESS PID RSS", rows, 1)]
    judged = task.get("verdict") or task["would_be"]
    return [*lines, "", explanation.explain(task)] if judged else lines


def _cluster() -> Message:
    try:
        import ray

        from enforcer.integrations.ray import inspect

        ray.init(address="auto", logging_level="ERROR", log_to_driver=False)
    except (ImportError, ConnectionError) as error:
        raise EnforcerError(
            f"cannot reach Ray: {error}", "install enforcer[ray], and set RAY_ADDRESS"
        ) from None
    return inspect()


@click.command()
@click.argument("task", required=False)
@click.option(
    "--ray", "cluster", is_flag=True, help="Every node of the Ray cluster at $RAY_ADDRESS."
)
@click.option("--watch", "live", is_flag=True, help="Keep showing it, with bars and trends.")
@json_option
def command(task: str | None, cluster: bool, live: bool, as_json: bool) -> None:
    """Show the host, its pools and its tasks; or one task, by id or name.

    LOAN is what a task borrows (+) or has to lend (-).
    """
    if cluster and (task or live):
        raise click.UsageError("--ray shows the whole cluster, once")

    def ask() -> bytes:
        return Connection(protocol.socket_path(), 5).request_json("inspect", task=task)

    def read() -> Message:
        view: Message = _cluster() if cluster else json.loads(ask())
        if task and "cgroup" in view:
            from enforcer.cli.process_tree import process_tree

            view["processes"] = process_tree(view["cgroup"])
        return view

    def render(view: Message) -> str:
        return json.dumps(view) if as_json else "\n".join((detail if task else overview)(view))

    if live:
        from enforcer.cli.watch import watch

        watch(read, render if as_json or task else None)
    click.echo(ask() if as_json and not (task or cluster) else render(read()))
