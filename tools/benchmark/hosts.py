"""Every host's agent, in one process: an even stream of heartbeats, and twenty changed reports a second.

usage: python -m tools.benchmark.hosts CONFIG_FILE HOSTS
"""

import gc
import itertools
import random
import sys
import threading
import time

from msgspec.structs import replace

from scheduler_daemon import api
from tools.benchmark import workload

_HOSTS_A_REPORTER = 200  # their heartbeats go in one call
_REPORTS_A_SECOND = 20


def every(seconds):
    """Keeps its pace even when the work in between is slow."""
    due = time.monotonic()
    for number in itertools.count():
        due = max(due + seconds, time.monotonic() - 1)  # after a pause, no flood
        time.sleep(max(due - time.monotonic(), 0))
        yield number


def beat(reporters, interval):
    for number in every(interval / len(reporters)):
        reporters[number % len(reporters)].heartbeat()


def main(config_file, hosts):
    config, fleet, rng = api.Config([config_file]), workload.fleet(int(hosts)), random.Random(2)
    api.load_fleet(config, api.FleetSnapshot(aggregates=fleet.aggregates))
    reporters = [api.Reporter(config) for _ in range(0, int(hosts), _HOSTS_A_REPORTER)]
    agents = list(zip(itertools.cycle(reporters), (entry.report for entry in fleet.nodes)))
    gc.freeze()
    interval = config.settings.general.report_interval
    threading.Thread(target=beat, args=(reporters, interval), daemon=True).start()
    for reporter, node in agents:
        reporter.report(node)
    gc.freeze()
    print("Ready:", flush=True)
    for _ in every(1 / _REPORTS_A_SECOND):
        reporter, node = rng.choice(agents)
        instances = node.instances[: rng.randint(9, 10)]
        reporter.report(replace(node, metrics={"cpu.percent": rng.randrange(100)}, instances=instances))


if __name__ == "__main__":
    main(*sys.argv[1:])
