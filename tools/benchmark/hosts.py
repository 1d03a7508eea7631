"""Every host's agent, in one process: each sends its heartbeats, and twenty a second report a change.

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
from scheduler_daemon.store.agent_calls import Message
from tools.benchmark import heartbeats, workload

_REPORTS_A_SECOND = 20
_NAP_SECONDS = 0.002


def beat(reporter, rate):
    registrations = itertools.cycle(list(reporter._registrations.items()))
    with heartbeats.Sender(reporter._store) as sender:
        sender.send(
            (Message(name, each.number, 0, each.digest) for name, each in registrations), rate, _NAP_SECONDS
        )


def main(config_file, hosts):
    config, fleet, rng = api.Config([config_file]), workload.fleet(int(hosts)), random.Random(2)
    api.load_fleet(config, api.FleetSnapshot(aggregates=fleet.aggregates))
    reporter, nodes = api.Reporter(config), [entry.report for entry in fleet.nodes]
    gc.freeze()
    for number, node in enumerate(nodes, 1):
        reporter.report(node)
        if number % 5000 == 0 or number == len(nodes):
            reporter.heartbeat()  # a large fleet takes minutes to report; this also loads the script
    gc.freeze()
    rate = len(nodes) / config.settings.general.report_interval
    threading.Thread(target=beat, args=(reporter, rate), daemon=True).start()
    print("Ready:", flush=True)
    for due in itertools.count(time.monotonic(), 1 / _REPORTS_A_SECOND):
        time.sleep(max(due - time.monotonic(), 0))
        node = rng.choice(nodes)
        instances = node.instances[: rng.randint(9, 10)]
        reporter.report(replace(node, metrics={"cpu.percent": rng.randrange(100)}, instances=instances))


if __name__ == "__main__":
    main(*sys.argv[1:])
