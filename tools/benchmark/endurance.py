"""Whether memory levels off under requests that are never the same."""

import random
import time
from collections import defaultdict

from msgspec.structs import replace

from scheduler_daemon import api
from tools.benchmark import workload

_HOSTS, _ROUND, _READINGS = 10_000, 250, 10


def _novel_request(rng, number):
    spec, uuid = workload.request(rng)
    specs = {f"trait:CUSTOM_T{number}": "forbidden", f"note{number}": "x"}
    flavor = api.Flavor(name=f"f{number}", vcpus=1, memory_mb=512 + number % 50_021, extra_specs=specs)
    group = spec.instance_group and replace(spec.instance_group, uuid=workload.new_uuid(rng))
    return replace(spec, flavor=flavor, instance_group=group, project_id=f"p{number}"), [uuid]


def _redis_megabytes(cloud):
    """In all, and without the records of ended claims, which expire after 30 minutes."""
    client = cloud.redis.client
    total, settled = client.info()["used_memory"], list(client.scan_iter("*:settled/*", 1000))
    each = client.memory_usage(settled[0]) if settled else 0
    return total / 1e6, (total - each * len(settled)) / 1e6


def measure(bench):
    rng, fleet, requests = random.Random(3), workload.fleet(_HOSTS), bench.options.endurance_requests
    nodes = {entry.report.node: entry.report for entry in fleet.nodes}
    with (
        bench.cloud(lambda cloud: api.load_fleet(cloud.config, fleet)) as cloud,
        api.Reporter(cloud.config, stand_in=True) as reporter,
    ):
        print(f"Memory over {requests:,} requests of ever-new shapes, booted and deleted, MB:")
        started = time.monotonic()
        for first in range(0, requests, _ROUND):
            calls = [_novel_request(rng, first + each) for each in range(_ROUND)]
            answers = bench.measure(cloud.side, calls, bench.options.callers).answers
            booted = defaultdict(list)
            for (spec, (uuid,)), ((primary, *_),) in zip(calls, answers, strict=True):
                booted[primary.node].append(spec.instance(uuid, primary.resources))
            for name, instances in booted.items():
                reporter.report(replace(nodes[name], instances=nodes[name].instances + instances))
                reporter.report(nodes[name])
            done = first + _ROUND
            time.sleep(
                max(started + 60 * bench.options.endurance_minutes * done / requests - time.monotonic(), 0)
            )
            if done % max(requests // _READINGS, _ROUND) < _ROUND:
                total, lasting = _redis_megabytes(cloud)
                print(
                    f"    {done:,} after {(time.monotonic() - started) / 60:.0f} min:"
                    f" worker {cloud.worker_megabytes:.1f};"
                    f" Redis {total:.1f}, of which {total - lasting:.1f} expires",
                    flush=True,
                )
