"""A host manager of one's own."""

import numpy as np

from scheduler_daemon.api import Fleet, HostManager, Mask, Request


class MeasuredHostManager(HostManager):
    """Hide hosts that are being drained, and believe measured free memory where it is the lower figure."""

    def visible(self, fleet: Fleet, request: Request) -> Mask:
        return ~fleet.has_metadata("draining", "true")

    def view(self, fleet: Fleet, request: Request) -> Fleet:
        measured = fleet.metric("memory.available_mb")  # NaN where it is not reported, which fmin skips
        return fleet.replace(free_ram_mb=np.fmin(fleet.free_ram_mb, measured))
