"""Putting what a worker's mirror shows into its tally."""

import time
from collections.abc import Callable

from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.census import census
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.monitoring.health import StoreState
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.service.claimer import Claimer


class Gauges:
    def __init__(self, claimer: Claimer, current_policy: Callable[[], Policy], tally: Tally) -> None:
        self._claimer, self._current_policy, self._tally = claimer, current_policy, tally
        self._counted = {"expired_leases": 0, "fleet_loads": 0}

    def update(self, store: StoreState) -> None:
        """It waits for its turn on the mirror, so the tick stops when a decision hangs."""
        tally, reader, policy = self._tally, self._claimer.reader, self._current_policy()
        with self._claimer.lock:
            if store is not StoreState.AWAY and policy.settings.monitoring.bind:
                fleet = census(Fleet(self._claimer.table, policy.ratio_keys))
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
