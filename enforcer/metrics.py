"""The daemon's figures, for Prometheus. No label holds anything that a task can choose."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from enforcer.client import Client, EnforcerError
from enforcer.policy.causes import EVICTIONS, OFFENCES

HOST = {
    "total": "Memory of the host or container.",
    "available": "Memory available on it.",
    "floor": "Memory kept available.",
}
POOL = {
    "capacity": "What the pool can hold.",
    "reserved": "Promised to its tasks.",
    "unbacked": "Asked for by running tasks, and not promised.",
    "used": "Its tasks' demand.",
    "cache": "Its page cache.",
    "borrowed": "Used beyond reservations.",
    "unowned": "Charged to the pool, and to no task.",
}
STATES = ("waiting", "starting", "running", "frozen", "stopping", "dying", "stuck", "residue")
COUNTERS = {
    "would_be_kills": "Kills that observe mode held back.",
    "leak_warnings": "Leaks noticed.",
    "wakes": "Wakes from the kernel.",
    "events_dropped": "Events that found the ring full.",
    "repairs": "Differences from the kernel that were put right.",
    "hooks_failed": "Hooks that failed or timed out.",
    "hooks_dropped": "Events that found their hook's queue full.",
    "history_dropped": "Attempts that a failing history had no room for.",
    "adoptions_refused": "Processes that matched a rule and could not be adopted.",
    "reloads_refused": "Reloads of bad limit files.",
    "history_errors": "Failed writes of the history.",
    "internal_errors": "Bugs in the daemon.",
}


class DaemonCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        try:
            status = Client(patience_s=3).inspect()
        except EnforcerError:
            status = None
        yield GaugeMetricFamily("enforcer_up", "Whether the daemon answers.", int(bool(status)))
        if not status:
            return
        yield GaugeMetricFamily("enforcer_bpf", "1 on the BPF tier.", int(status["tier"] == "bpf"))
        for key, text in HOST.items():
            yield GaugeMetricFamily(
                f"enforcer_host_{key}_bytes", text, status["host"][f"{key}_bytes"]
            )
        for key, text in POOL.items():
            family = GaugeMetricFamily(f"enforcer_pool_{key}_bytes", text, labels=["pool"])
            for pool in status["pools"]:
                family.add_metric([pool["name"]], pool[f"{key}_bytes"])
            yield family

        live = status["tasks"] + status["residue"]
        states = Counter((task["pool"], task["state"]) for task in live)
        leaks = Counter(task["pool"] for task in live if task["leak"])
        tasks = GaugeMetricFamily("enforcer_tasks", "Tasks, by state.", labels=["pool", "state"])
        leaking = GaugeMetricFamily("enforcer_leaking_tasks", "Tasks that leak.", labels=["pool"])
        for pool in status["pools"]:
            states[pool["name"], "waiting"] = pool["waiting"]
            leaking.add_metric([pool["name"]], leaks[pool["name"]])
            for state in STATES:
                tasks.add_metric([pool["name"], state], states[pool["name"], state])
        yield from (tasks, leaking)

        counters: Counter[str] = Counter(status["counters"])
        kills = CounterMetricFamily("enforcer_kills", "Kills and evictions.", labels=["cause"])
        for cause in sorted(OFFENCES | EVICTIONS):
            kills.add_metric([cause.value], counters[f"kills_{cause}"])
        yield kills
        for key, text in COUNTERS.items():
            yield CounterMetricFamily(f"enforcer_{key}", text, counters[key])
