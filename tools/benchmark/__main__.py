"""Run the daemon and the floor in turns, with the same workers and callers, and print their ratio."""

import argparse
import logging
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from scheduler_daemon import api
from tests.harness.deployment import Deployment, write_config
from tests.harness.processes import Process, wait_for
from tests.harness.servers import RabbitServer, RedisServer
from tools.benchmark import workload

ROOT = Path(__file__).parents[2]
_WARM_UP_CALLS = 200
_QUEUES = ("notifications.info", "versioned_notifications.info")


@dataclass
class Side:
    name: str
    client: api.SchedulerClient
    vhost: str


class Bench:
    def __init__(self, options, folder, cleanup):
        self._options, self._random = options, random.Random(1)
        redis = RedisServer(folder / "redis", "--appendonly", "yes")
        cleanup.callback(redis.stop)
        self._rabbit = RabbitServer(folder / "rabbit")
        cleanup.callback(self._rabbit.stop)
        formats = {"notification_format": options.notifications}

        deployment = Deployment(folder, redis.url, self._vhost("daemon"))
        cleanup.callback(deployment.close)
        deployment.configure(scheduler={"workers": options.workers}, notifications=formats)
        config = api.Config([deployment.config_file])
        api.load_fleet(config, workload.fleet(options.hosts))
        deployment.start_daemon()

        floor_file = write_config(
            folder / "floor.conf",
            {"DEFAULT": {"transport_url": self._vhost("floor")}, "notifications": formats},
        )
        for number in range(options.workers):
            command = [sys.executable, "-m", "tools.benchmark.floor", floor_file]
            floor = Process(command, folder / f"floor-{number}.log", {"PYTHONPATH": str(ROOT)})
            cleanup.callback(floor.kill)
            floor.wait_for_log("Ready:")
        self.floor = Side(
            "floor", cleanup.enter_context(api.SchedulerClient(api.Config([floor_file]))), "floor"
        )
        self.daemon = Side("daemon", cleanup.enter_context(api.SchedulerClient(config)), "daemon")

    def _vhost(self, name):
        self._rabbit.control("add_vhost", name)
        self._rabbit.control("set_permissions", "-p", name, "guest", ".*", ".*", ".*")
        return self._rabbit.url + name

    def measure(self, side, calls, callers):
        """Calls a second and the median latency. The clock runs until the broker has every notification."""
        requests = [workload.request(self._random) for _ in range(calls)]

        def call(request):
            started = time.perf_counter()
            spec, instance_uuid = request
            side.client.select_destinations(spec, [instance_uuid])
            return time.perf_counter() - started

        queues = _QUEUES if self._options.notifications == "both" else _QUEUES[:1]
        with self._rabbit.connection(side.vhost) as connection, ThreadPoolExecutor(callers) as pool:
            channel = connection.default_channel
            started = time.perf_counter()
            latencies = list(pool.map(call, requests))
            for name in queues:
                wait_for(
                    lambda name=name: channel.queue_declare(name, passive=True)[1] == 2 * calls,
                    "every notification",
                )
            seconds = time.perf_counter() - started
            for name in queues:
                channel.queue_purge(name)
        return calls / seconds, 1000 * statistics.median(latencies)


def spread(values, form):
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def main():
    parser = argparse.ArgumentParser(
        "benchmark", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--hosts", type=int, default=10_000, help="each with ten instances")
    parser.add_argument("--workers", type=int, default=1, help="processes, on each side")
    parser.add_argument("--callers", type=int, default=8, help="threads")
    parser.add_argument("--calls", type=int, default=500, help="in each turn")
    parser.add_argument("--repeats", type=int, default=15, help="turns, on each side")
    parser.add_argument(
        "--notifications", choices=("unversioned", "both"), default="unversioned", help="formats"
    )
    options = parser.parse_args()
    logging.disable()
    with tempfile.TemporaryDirectory(prefix="benchmark-") as folder, ExitStack() as cleanup:
        print(f"Starting servers, and loading {options.hosts:,} hosts.", file=sys.stderr)
        bench = Bench(options, Path(folder), cleanup)
        sides = [bench.floor, bench.daemon]
        rates, latencies = ({side.name: [] for side in sides} for _ in range(2))
        for side in sides:
            bench.measure(side, _WARM_UP_CALLS, options.callers)
        for turn in range(options.repeats):
            for side in sides[:: -1 if turn % 2 else 1]:
                rates[side.name].append(bench.measure(side, options.calls, options.callers)[0])
                latencies[side.name].append(bench.measure(side, options.calls // 10 + 1, 1)[1])
            print(f"Turn {turn + 1} of {options.repeats} is done.", file=sys.stderr)
    print(", ".join(f"{name} {value}" for name, value in vars(options).items()))
    print("Medians over the turns, with their ranges:")
    for name, values in rates.items():
        latency = spread(latencies[name], ".1f")
        print(f"  {name:7}{spread(values, '.0f')} calls a second; {latency} ms with one caller")
    ratios = [daemon / floor for daemon, floor in zip(rates["daemon"], rates["floor"], strict=True)]
    print(f"  The daemon reaches {spread(ratios, '.0%')} of the floor's calls a second.")


if __name__ == "__main__":
    main()
