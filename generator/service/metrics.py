"""Workers' status as Prometheus metrics."""

from collections.abc import Callable, Iterable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector, CollectorRegistry

from xrayfeed.protocol.wire.messages import WorkerStatus

_COUNTERS = {
    "tuples": "Tuples made.",
    "refusals": "Requests refused as malformed or past a limit.",
    "errors": "Requests that failed, and processes that were lost.",
    "restarts": "Restarts of the process.",
}
_GAUGES = {
    "up": "1 while the worker serves.",
    "tuples_per_s": "Tuples a second, over the last few seconds.",
    "busy_share": "The share of that time spent making them.",
    "memory_bytes": "Resident memory of the process.",
    "gpu_used_bytes": "Memory in use on the worker's GPU, by all programs.",
    "recipes": "Recipes loaded.",
}


def registry_of(workers: Callable[[], Iterable[WorkerStatus]]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Workers(workers))
    return registry


class _Workers(Collector):
    def __init__(self, workers: Callable[[], Iterable[WorkerStatus]]) -> None:
        self._workers = workers

    def collect(self) -> Iterator[Metric]:
        rows = [dict(each) | {"up": each.state == "serving"} for each in self._workers()]
        for kind, meanings in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, meaning in meanings.items():
                family = kind(f"xrayfeed_worker_{name}", meaning, labels=["worker", "device"])
                for row in rows:
                    if row[name] is not None:
                        family.add_metric([row["worker"], row["device"]], row[name])
                yield family
