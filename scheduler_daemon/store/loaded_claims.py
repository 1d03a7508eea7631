from collections.abc import Mapping
from functools import partial

from msgspec import structs

from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.groups import Occupancy, violation
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.fleet.usage import part_usage, shared_usage
from scheduler_daemon.fleet.withheld import occupants_of, total_held
from scheduler_daemon.model.layout import SHARED, is_part
from scheduler_daemon.model.ledger import INSTANCE_POOL, Claim
from scheduler_daemon.model.node import Aggregate, Instance
from scheduler_daemon.model.snapshot import FleetSnapshot, NodeEntry
from scheduler_daemon.store.changes import PendingClaim


class LoadedClaims:
    def __init__(
        self,
        stored: FleetSnapshot,
        file: FleetSnapshot,
        written: Mapping[str, NodeEntry],
        aggregates: list[Aggregate],
        ratio_keys: Mapping[str, str],
        default_zone: str,
    ) -> None:
        entries = {entry.report.node: entry for entry in stored.nodes}
        for node, entry in written.items():
            listed = {each.uuid for each in entry.report.instances}
            held = entries[node].pending if node in entries else []
            entries[node] = structs.replace(
                entry, pending=[_unplaced(each) for each in held if each.uuid not in listed]
            )
        after = FleetSnapshot(list(entries.values()), aggregates)
        self._view = OfflineFleet(after).view()
        self._occupancy = Occupancy(after)
        self._ratio_keys, self._default_zone = ratio_keys, default_zone
        self._policies = {each.uuid: each for each in (*stored.groups, *file.groups)}
        self._in_file = {
            (each.uuid, entry.report.node) for entry in file.nodes for each in entry.report.instances
        }

    def add(
        self, node: str, instance: Instance, evict: list[str], *, adds: bool
    ) -> PendingClaim | str | None:
        """Return the claim to write, or why it is left out, or None if the store holds its room already."""
        table, uuid = self._view, instance.uuid
        row = table.row_of[node]
        if held := table.claims.get(uuid):
            is_same = (held.node, held.instance.resources) == (node, instance.resources)
            return None if is_same else f"it has another claim, on {held.node}"
        for runs_on in table.locations.reported.get(uuid, ()):
            if (uuid, runs_on) not in self._in_file:
                return None if runs_on == node else f"it runs on {runs_on}"
        occupants = occupants_of(table, row) if evict or table.victims else {}
        victims = {
            each: occupants[each] for each in evict if each in occupants and occupants[each].preemptible
        }
        try:
            claim = Claim(
                node, instance, parts=table.layouts[row].parts_of(instance), adds=adds, evict=[*victims]
            )
        except ValueError as error:
            return str(error)
        extra = {
            pool: amount
            for pool, amount in table.beyond_report(claim).items()
            if amount > 0 and pool != INSTANCE_POOL
        }
        usage = self._usage(row, extra)
        # The store counts victims until they have stopped.
        leaving = total_held(
            each for key, each in occupants.items() if key in victims or key in table.victims
        )
        withheld = table.records[row].withheld
        usage = {
            pool: (used - withheld.get(pool, 0), limit + leaving[pool])
            for pool, (used, limit) in usage.items()
        }
        for pool, (used, limit) in usage.items():
            if used + extra[pool] > limit:
                return f"the node lacks {pool}"
        if broken := self._join_group(instance, table.records[row].host):
            return f"it would break its group's policy ({broken})"
        table.assume(claim)
        return PendingClaim(claim, {pool: limit for pool, (_, limit) in usage.items()})

    def _usage(self, row: int, pools: Mapping[str, int]) -> dict[str, tuple[int, int]]:
        """Return the use and the limit of each of these pools that has a limit."""
        table = self._view
        fleet, usage = Fleet(table, self._ratio_keys), {}
        if any(map(is_part, pools)):
            usage = {pool: (0, 0) for pool in pools if pool.startswith(SHARED)} | part_usage(fleet, row)
            usage |= shared_usage(table, table.memberships[row].providers.values())
        for name in pools.keys() - filter(is_part, pools):
            usage[name] = fleet.pool(name).used.item(row), fleet.pool(name).limit.item(row)
        return {pool: usage[pool] for pool in sorted(pools.keys() & usage.keys())}

    def _join_group(self, instance: Instance, host: str) -> str | None:
        """Count the instance on this host, unless that breaks its group's policy; then return how."""
        if not (policy := self._policies.get(instance.group or "")):
            return None
        domains_of = partial(self._view.domains_of, default_zone=self._default_zone)
        before = violation(policy, self._occupancy, domains_of)
        self._occupancy.add_claim(instance, host)
        if (after := violation(policy, self._occupancy, domains_of)) and after != before:
            self._occupancy.drop_claim(instance)
            return after
        return None


def _unplaced(instance: Instance) -> Instance:
    return structs.replace(instance, numa=None, pci_devices=None)
