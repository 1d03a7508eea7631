import time

from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.usage import summarize
from scheduler_daemon.monitoring.health import StoreState
from scheduler_daemon.service.shared_mirror import SharedMirror


class Gauges:
    def __init__(self, mirror: SharedMirror) -> None:
        self._mirror = mirror
        self._counted = {"expired_leases": 0, "fleet_loads": 0}

    def update(self, policy: Policy, store: StoreState) -> None:
        """Update the gauges. This waits for the mirror, so the tick stops when a decision hangs."""
        tally, reader = self._mirror.tally, self._mirror.reader
        with self._mirror.lock:
            if store is not StoreState.AWAY and policy.settings.monitoring.bind:
                fleet = summarize(Fleet(self._mirror.table, policy.ratio_keys))
                tally.set_all("hosts", fleet.hosts)
                tally.set("pending_claims", fleet.pending_claims)
                tally.set_all(
                    "resource_capacity", {name: each.capacity for name, each in fleet.resources.items()}
                )
                tally.set_all("resource_used", {name: each.used for name, each in fleet.resources.items()})
        for name, count in (("expired_leases", reader.expired), ("fleet_loads", reader.reloads)):
            tally.add(name, amount=count - self._counted[name])
            self._counted[name] = count
        tally.set("caught_up", reader.caught_up_at)
        tally.set("store", store)
        tally.set("tick", time.monotonic())
