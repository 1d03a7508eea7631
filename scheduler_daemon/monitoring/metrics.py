import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from scheduler_daemon.monitoring.health import Numbers, trouble_of
from scheduler_daemon.monitoring.tally import BUCKETS, Key, Tally, bucket_name
from scheduler_daemon.monitoring.usage_series import UsageSeries

RESULTS = ("placed", "no_valid_host", "over_quota", "invalid", "superseded", "busy", "unavailable", "error")
STAGES = ("wait", "catch_up", "decide", "claim", "placement", "total")


class _Family(NamedTuple):
    help: str
    label: str | None = None
    always: Sequence[str] = ("",)  # exported from the start, so that a first increase can be seen


_COUNTERS = {
    "requests": _Family("Calls and casts of select_destinations.", "result", RESULTS),
    "instances_placed": _Family("Instances for which select_destinations claimed a host."),
    "evictions": _Family("Instances that selections named as victims."),
    "rejections": _Family("Hosts that each rule rejected, in requests that found no host.", "rule", ()),
    "claim_conflicts": _Family("Plans that were refused because the fleet had changed, and were made again."),
    "expired_leases": _Family("Claims that ended with no report from their host, as swept by this daemon."),
    "dropped_notifications": _Family("Notifications that were given up."),
    "fleet_loads": _Family(
        "Times that a worker read the whole fleet: at its start, or after missing changes."
    ),
    "policy_errors": _Family(
        "Times that a worker could not load a changed policy, and kept the last good one."
    ),
}
# Every daemon sees the whole fleet, so across daemons take the maximum of these and not the sum.
_FLEET_GAUGES = {
    "hosts": _Family("Nodes by state.", "state"),
    "capacity_fits": _Family("How many more instances fit, for each flavor that [capacity] names.", "flavor"),
    "failover_hosts_not_survived": _Family("Hosts whose instances could not all restart elsewhere."),
    "lost_reserved_places": _Family("Places that reservations should hold and do not."),
    "pending_claims": _Family("Claims that no host has confirmed yet."),
}
# Each has a gauge of capacity and one of use, with these labels before `resource_class`.
_USAGE_GAUGES = {
    "resource": ("the nodes in service and their shared providers", []),
    "zone_resource": ("a zone's nodes in service and their shared providers", ["zone"]),
    "shared_provider": ("a shared provider", ["provider"]),
}


class Metrics(Collector):
    def __init__(self, tallies: Sequence[Tally], watch_tally: Tally) -> None:
        self._tallies, self._watch_tally = tallies, watch_tally

    def collect(self) -> Iterator[Metric]:
        workers = [tally.read() for tally in self._tallies]
        sums: Counter[Key] = Counter()
        watch = self._watch_tally.read()
        for worker in (*workers, watch):
            sums.update(worker)
        for name, family in _COUNTERS.items():
            zeroes = {(name, label): 0.0 for label in family.always}
            yield _metric(CounterMetricFamily, name, family, zeroes | sums)
        yield _durations(sums)
        caught_up = [worker.get(("caught_up", ""), 0) for worker in workers]
        newest = caught_up.index(max(caught_up))
        for name, family in _FLEET_GAUGES.items():
            yield _metric(GaugeMetricFamily, name, family, workers[newest] | watch)
        yield from _usage(self._tallies[newest].usage)
        lag = time.monotonic() - min(filter(None, caught_up), default=time.monotonic())
        yield GaugeMetricFamily(
            "scheduler_feed_lag_seconds", "The age of the oldest worker's view of the fleet.", lag
        )
        serving = sum(trouble_of(worker) is None for worker in workers)
        states = {("workers", "serving"): serving, ("workers", "failing"): len(workers) - serving}
        yield _metric(GaugeMetricFamily, "workers", _Family("This daemon's workers.", "state"), states)


def _metric(
    kind: type[CounterMetricFamily | GaugeMetricFamily], name: str, family: _Family, numbers: Numbers
) -> Metric:
    metric = kind(f"scheduler_{name}", family.help, labels=[family.label] if family.label else [])
    for (key_name, label), value in sorted(numbers.items()):
        if key_name == name:
            metric.add_metric([label] if family.label else [], value)
    return metric


def _usage(source: UsageSeries) -> Iterator[Metric]:
    families = source.read()
    omitted = GaugeMetricFamily(
        "scheduler_omitted_series",
        "Series of usage that are left out, to bound their number.",
        labels=["metric"],
    )
    for name, (owner, labels) in _USAGE_GAUGES.items():
        capacity, used = (
            GaugeMetricFamily(f"scheduler_{name}_{what}", text, labels=[*labels, "resource_class"])
            for what, text in (
                ("capacity", f"The capacity of {owner}, with overcommit."),
                ("used", f"The use of {owner}, with pending claims."),
            )
        )
        if family := families.get(name):
            omitted.add_metric([name], family.omitted)
            for series in family.series:
                capacity.add_metric(series.labels, series.capacity)
                used.add_metric(series.labels, series.used)
        yield from (capacity, used)
    yield omitted


def _durations(sums: Counter[Key]) -> Metric:
    metric = HistogramMetricFamily(
        "scheduler_stage_seconds", "Time in each stage of a request.", labels=["stage"]
    )
    bounds = [*map(str, BUCKETS), "+Inf"]
    for stage in STAGES:
        counts = accumulate(sums[bucket_name(index), stage] for index in range(len(bounds)))
        metric.add_metric([stage], list(zip(bounds, counts, strict=True)), sums["seconds", stage])
    return metric
