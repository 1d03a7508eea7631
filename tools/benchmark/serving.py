"""A daemon on a live fleet, in turns with the floor."""

import statistics
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from scheduler_daemon import api
from tools.benchmark import heartbeats, workload
from tools.benchmark.report import row, spread

_WARM_UP_CALLS = 200
_BATCH = 1000
_STARTS = 3


@dataclass
class Served:
    start_up_seconds: list[float]
    milliseconds: dict[str, float]  # the median with one caller, by side


def measure(bench, hosts, *, is_usual, is_largest):
    def fill(cloud):
        return bench.start_module(cloud.cleanup, "hosts", cloud.deployment.config_file, hosts)

    with bench.cloud(fill) as cloud:
        starts = [cloud.start_up_seconds, *(cloud.restart() for _ in range(_STARTS - 1))]
        row(f"Start-up, {hosts:,} hosts, seconds", starts, ".1f")
        milliseconds = _calls(bench, cloud, hosts)
        row(f"A worker's peak memory, {hosts:,} hosts, MB", [cloud.peak_worker_megabytes], ".0f")
        if is_usual:
            _failures(bench, cloud)
            _batches(bench, cloud, hosts)
        if is_largest:
            cloud.agents.kill()
            heartbeats.measure(cloud, hosts)
        return Served(starts, milliseconds)


def _calls(bench, cloud, hosts):
    size = f"{hosts:,} hosts"
    options, sides = bench.options, {"stock": bench.floor, "daemon": cloud.side}
    busy, alone = ({name: [] for name in sides} for _ in range(2))
    for side in sides.values():
        bench.measure(side, bench.requests(_WARM_UP_CALLS), options.callers)
    for turn in range(options.repeats):
        for name in list(sides)[:: -1 if turn % 2 else 1]:
            busy[name].append(
                bench.measure(sides[name], bench.requests(options.calls), options.callers, cloud.processes)
            )
            alone[name].append(
                bench.measure(sides[name], bench.requests(options.calls // 2 + 1), 1).milliseconds
            )
    heartbeats.check_pace(cloud, hosts)
    rates = {name: [turn.rate for turn in turns] for name, turns in busy.items()}
    detail = f"{spread(rates['daemon'], '.0f')} against {spread(rates['stock'], '.0f')}"
    row(
        f"Calls a second against the floor, {size}", np.divide(rates["daemon"], rates["stock"]), ".0%", detail
    )
    cpu = {
        name: statistics.median(turn.cpu[name] for turn in busy["daemon"]) for name in busy["daemon"][0].cpu
    }
    idle = statistics.median(turn.cpu["Redis"] * turn.rate for turn in busy["stock"]) / statistics.median(
        rates["daemon"]
    )
    detail = (
        f"the broker {cpu['broker']:.2f}; Redis {cpu['Redis'] - idle:.2f}, besides the hosts' own traffic"
    )
    row(
        f"A worker's CPU time for a call, {size}, ms",
        [turn.cpu["worker"] for turn in busy["daemon"]],
        ".2f",
        detail,
    )
    medians, slowest = (
        {name: np.percentile(turns, share) for name, turns in alone.items()} for share in (50, 99)
    )
    detail = "; ".join(f"{name} {slowest[name]:.1f} ms, median {medians[name]:.1f}" for name in sides)
    ratios = np.percentile(alone["daemon"], 99, axis=1) / np.percentile(alone["stock"], 99, axis=1)
    row(f"99th-percentile latency against the floor's, one caller, {size}", ratios, ".2f")
    print(f"    Over all turns: {detail}", flush=True)
    return medians


def _median_call(bench, cloud, requests, **options):
    return statistics.median(bench.measure(cloud.side, requests, 1, **options).milliseconds)


def _failures(bench, cloud):
    huge, ratios = api.Flavor(vcpus=4, memory_mb=2**30), []
    for _ in range(bench.options.repeats):
        hopeless = [(replace(spec, flavor=huge), uuids) for spec, uuids in bench.requests(50)]
        ratios.append(
            _median_call(bench, cloud, hopeless, failing=True)
            / _median_call(bench, cloud, bench.requests(50))
        )
    row("Failing with an explanation against succeeding", ratios, ".2f")


def _batches(bench, cloud, hosts):
    kinds = {"no group": None}
    if hosts // len(workload.ZONES) >= _BATCH:  # each instance needs a host of its own, within one zone
        kinds["anti-affinity"] = "anti-affinity"
    ratios, longest = defaultdict(list), []
    for _ in range(bench.options.repeats):
        cloud.redis.client.slowlog_reset()
        for kind, policy in kinds.items():
            requests = bench.requests(_BATCH)
            uuids = [uuid for _, (uuid,) in requests]
            group = policy and api.ServerGroup(policy=policy, uuid=uuids[0])
            together = _median_call(bench, cloud, [(replace(requests[0][0], instance_group=group), uuids)])
            cloud.side.client.release(uuids)
            ratios[kind].append(
                together / sum(bench.measure(cloud.side, bench.requests(100), 1).milliseconds)
            )
        _report_a_crowded_node(cloud, uuids)
        longest.append(max(entry["duration"] for entry in cloud.redis.client.slowlog_get(-1)) / 1000)
    for kind, each in ratios.items():
        row(f"One request for {_BATCH:,} instances against 100 single calls, {kind}", each, ".2f")
    row(f"The longest script, with claims, releases and a report of {_BATCH:,} instances, ms", longest, ".0f")


def _report_a_crowded_node(cloud, uuids):
    with api.Reporter(cloud.config) as reporter:
        instances = [api.Instance(uuid, {"VCPU": 1, "MEMORY_MB": 512}) for uuid in uuids]
        reporter.report(
            api.Node(host="crowded", inventory={"VCPU": api.Inventory(_BATCH)}, instances=instances)
        )
        reporter.remove("crowded")
