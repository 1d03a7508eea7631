"""Every host's agent, in one process: all send heartbeats, and about twenty a second report a change.

usage: python -m tools.benchmark.hosts CONFIG_FILE HOSTS
"""

import gc
import random
import sys
import time

from msgspec.structs import replace

from scheduler_daemon import api
from tools.benchmark import workload


def main(config_file, hosts):
    config, fleet, rng = api.Config([config_file]), workload.fleet(int(hosts)), random.Random(2)
    api.load_fleet(config, api.FleetSnapshot(aggregates=fleet.aggregates))
    gc.freeze()
    with api.Reporter(config) as reporter:
        for entry in fleet.nodes:
            reporter.report(entry.report)
        gc.freeze()
        print("Ready:", flush=True)
        while True:
            node = rng.choice(fleet.nodes).report
            instances = node.instances[: rng.randint(9, 10)]
            reporter.report(replace(node, metrics={"cpu.percent": rng.randrange(100)}, instances=instances))
            time.sleep(0.05)


if __name__ == "__main__":
    main(*sys.argv[1:])
