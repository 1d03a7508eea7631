import time

from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.reserved_rooms import lost_places
from scheduler_daemon.fleet.summary import FleetSummary, Summarizer
from scheduler_daemon.monitoring.health import StoreState
from scheduler_daemon.service.shared_mirror import SharedMirror


class Gauges:
    def __init__(self, mirror: SharedMirror) -> None:
        self._mirror = mirror
        self._counted = {"expired_leases": 0, "fleet_loads": 0}
        self._summarizer, self._summarized_for = Summarizer(""), object()

    def update(self, policy: Policy, store: StoreState) -> None:
        """Update the gauges. This waits for the mirror, so the tick stops when a decision hangs."""
        tally, reader = self._mirror.tally, self._mirror.reader
        with self._mirror.lock:
            is_wanted = store is not StoreState.AWAY and policy.settings.monitoring.bind
            fleet = self._summarize(policy) if is_wanted else None
            lost = sum(lost_places(self._mirror.table).values()) if is_wanted else 0
        if fleet:
            tally.usage.write(fleet)
            tally.set_all("hosts", fleet.hosts)
            tally.set("pending_claims", fleet.pending_claims)
            tally.set("lost_reserved_places", lost)
        for name, count in (("expired_leases", reader.expired), ("fleet_loads", reader.reloads)):
            tally.add(name, amount=count - self._counted[name])
            self._counted[name] = count
        tally.set("caught_up", reader.caught_up_at)
        tally.set("store", store)
        tally.set("tick", time.monotonic())

    def _summarize(self, policy: Policy) -> FleetSummary:
        zone = policy.settings.general.default_availability_zone
        if self._summarized_for != (basis := (zone, policy.ratio_keys)):
            self._summarizer, self._summarized_for = Summarizer(zone), basis
        return self._summarizer.summarize(Fleet(self._mirror.table, policy.ratio_keys))
