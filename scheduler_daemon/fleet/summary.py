"""A summary adds up the fleet's usage. Asked again, it reads only the nodes that have changed."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import msgspec
import numpy as np

from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.column_cache import Aspect, Rows
from scheduler_daemon.fleet.fleet import Fleet, in_service, table_of
from scheduler_daemon.fleet.table import Record
from scheduler_daemon.fleet.usage import Holding, Usage, UsageReader, added_up

_InZones = tuple[frozenset[str], str]  # a node's zones, and a name


@dataclass(frozen=True)
class FleetSummary:
    hosts: dict[str, int]  # nodes by state; one that is both down and disabled counts as disabled
    pending_claims: int
    resources: dict[str, Usage]  # of the nodes that are up and enabled, and the providers that they share
    zones: dict[str, dict[str, Usage]]
    shared_providers: dict[str, dict[str, Usage]]


class _Counted(msgspec.Struct, frozen=True, gc=False):
    record: Record
    membership: Membership
    holdings: bytes  # packed, which takes a quarter of the memory; empty if the node is out of service


class Summarizer:
    """A summarizer serves one policy, since limits and zones depend on that."""

    def __init__(self, default_zone: str) -> None:
        self._default_zone, self._key = default_zone, object()
        self._counted: dict[int, _Counted] = {}  # by row
        self._sums: dict[_InZones, list[int]] = {}  # by class: holders, use and limit
        self._sharing: Counter[_InZones] = Counter()  # nodes, by shared provider

    def summarize(self, fleet: Fleet) -> FleetSummary:
        table, reader = table_of(fleet), UsageReader(fleet)
        for row in range(len(fleet), len(self._counted)):
            self._count(self._counted.pop(row), -1)
        # The cache only names the rows that changed. The sums stay here, where no request can evict them.
        table.cache.get(self._key, Aspect.USE, lambda _, rows: self._recount(fleet, reader, rows))
        holdings = defaultdict[str | None, list[Holding]](list)
        providers = defaultdict[str | None, set[str]](set)
        for (zones, name), (_, used, capacity) in self._sums.items():
            for zone in (None, *zones):
                holdings[zone].append((name, used, capacity))
        for zones, provider in +self._sharing:
            for zone in (None, *zones):
                providers[zone].add(provider)

        def usage_in(zone: str | None) -> dict[str, Usage]:
            return added_up((*holdings[zone], *reader.on_shared(providers[zone])))

        up, disabled = int(np.count_nonzero(in_service(fleet))), int(np.count_nonzero(fleet.disabled))
        hosts = {"up": up, "down": len(fleet) - up - disabled, "disabled": disabled}
        by_zone = {zone: usage_in(zone) for zone in sorted(filter(None, {*holdings, *providers}))}
        return FleetSummary(hosts, len(table.claims), usage_in(None), by_zone, reader.shared)

    def _recount(self, fleet: Fleet, reader: UsageReader, rows: Rows) -> None:
        table, serving = table_of(fleet), in_service(fleet)
        for row in rows.tolist():
            record, membership = table.records[row], table.memberships[row]
            if old := self._counted.get(row):
                if old.record is record and old.membership is membership:
                    continue
                self._count(old, -1)
            holdings = msgspec.msgpack.encode(reader.own(row)) if serving[row] else b""
            new = self._counted[row] = _Counted(record, membership, holdings)
            self._count(new, 1)

    def _count(self, node: _Counted, sign: int) -> None:
        if not node.holdings:
            return
        zones = node.membership.zones(self._default_zone)
        for name, used, capacity in msgspec.msgpack.decode(node.holdings):
            sums = self._sums.setdefault((zones, name), [0, 0, 0])
            sums[0] += sign
            sums[1] += sign * used
            sums[2] += sign * capacity
            if not sums[0]:
                del self._sums[zones, name]
        for provider in node.membership.providers:
            self._sharing[zones, provider] += sign


def summarize(fleet: Fleet, default_zone: str = "nova") -> FleetSummary:
    return Summarizer(default_zone).summarize(fleet)
