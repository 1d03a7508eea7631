"""A stock oslo.messaging server that decides nothing, and makes the daemon's write to Placement.

usage: python -m tools.nova_cloud.placement_floor CONFIG_FILE PROVIDERS_FILE
"""

import itertools
import sys
from pathlib import Path

from scheduler_daemon import api
from scheduler_daemon.openstack.placement import PlacementClient
from tools.benchmark import floor

_RESOURCES = {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}  # which fit on any host


class OnlyWrites(floor.FixedReply):
    def __init__(self, config, providers):
        super().__init__(config)
        self._placement, self._providers = PlacementClient(config), itertools.cycle(providers)

    def select_destinations(self, context, **args):
        provider = next(self._providers)
        entry = {
            "allocations": {provider: {"resources": _RESOURCES}},
            "mappings": {"": [provider]},
            "consumer_generation": None,
            "project_id": "floor",
            "user_id": "benchmark",
        }
        answer = self._placement.ask("POST", "/allocations", dict.fromkeys(args["instance_uuids"], entry))
        if answer.status != 204:
            raise RuntimeError(answer.error)
        return super().select_destinations(context, **args)


if __name__ == "__main__":
    config = api.Config([sys.argv[1]])
    floor.serve(config, OnlyWrites(config, Path(sys.argv[2]).read_text().split()))
