from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.column_cache import Aspect, Column, Mask
from scheduler_daemon.fleet.table import FleetTable, Record
from scheduler_daemon.model.request import ServerGroup


class _Domains(NamedTuple):
    memberships: list[Membership]  # the table's, as they were when this was made
    size: int
    codes_in: dict[str, list[int]]  # by domain, the indexes of its memberships
    has_any: Mask  # by membership


class GroupMembers:
    def __init__(self, table: FleetTable, group: ServerGroup, default_zone: str) -> None:
        self.on_host: dict[str, set[str]] = {}
        self.counts = np.zeros(len(table), np.int32)  # by row, the members on its host
        self._table, self._default_zone = table, default_zone
        self._nodes_of: dict[str, list[Record]] = {}
        self._destinations, self._live_destinations = Counter[str](), Counter[str]()
        self._listed, self._listed_hosts = group.members, group.hosts
        self._key, self._most = group.domain_key, group.rules.max_server_per_domain or 1
        self._in_domain: dict[str, set[str]] = defaultdict(set)
        if self._key:
            self._domains = table.cache.get(("domains", self._key, default_zone), Aspect.FACTS, self._index)
            self._full = np.zeros(self._domains.size, np.int32)  # by membership, how many of its domains are

    def __contains__(self, uuid: str) -> bool:
        return uuid in self._nodes_of

    def update(self, uuid: str, nodes: list[Record]) -> None:
        """Say where a member is now, as `PlanningView.nodes_of` gives it."""
        old, self._nodes_of[uuid] = self._nodes_of.get(uuid, []), nodes
        for counts, alive in ((self._destinations, False), (self._live_destinations, True)):
            counts.subtract(_destination(old, alive))
            counts.update(_destination(nodes, alive))
        before, hosts = ({each.host for each in records} for records in (old, nodes))
        for host in before ^ hosts:
            members = self.on_host.setdefault(host, set())
            members ^= {uuid}
            self.counts[self._table.rows_of_host(host)] = len(members)
            if not members:
                del self.on_host[host]
        for domain in self.domains_of(before) ^ self.domains_of(hosts) if self._key else ():
            was_full = self.is_full(domain)
            self._in_domain[domain] ^= {uuid}
            if change := self.is_full(domain) - was_full:
                self._full[self._domains.codes_in[domain]] += change

    def hosts_to_join(self, uuid: str, *, ignore_dead_hosts: bool) -> set[str]:
        """Return where an affinity group's other members are, or are going. An empty set allows any host.

        With `ignore_dead_hosts`, members on dead hosts do not count, since they will follow this one.
        """
        counts = self._live_destinations if ignore_dead_hosts else self._destinations
        hosts = set(counts - Counter(_destination(self._nodes_of.get(uuid, []), ignore_dead_hosts)))
        # The request's own list of hosts stands for members that cannot be found, and lags behind moves.
        others = (self._nodes_of[each] for each in self._listed if each != uuid)
        if self._listed_hosts and (self._listed in ([], [uuid]) or not all(others)):
            listed = (host for host in self._listed_hosts if not self.on_host.get(host, set()) - {uuid})
            hosts.update(host for host in listed if not (ignore_dead_hosts and self.is_dead(host)))
        return hosts

    def domains_to_join(self, uuid: str, *, ignore_dead_hosts: bool) -> set[str] | None:
        """Return the domains that all the other members are in, or None if there are no others."""
        hosts = self.hosts_to_join(uuid, ignore_dead_hosts=ignore_dead_hosts)
        return set.intersection(*(self.domains_of([host]) for host in hosts)) if hosts else None

    def in_domains(self, domains: Iterable[str] | None = None) -> Mask:
        """Return the rows that are in one of these domains, or by default in any."""
        inside = self._domains.has_any.copy() if domains is None else np.zeros(self._domains.size, bool)
        for domain in domains or ():
            inside[self._domains.codes_in[domain]] = True
        return inside.take(self._table.memberships.codes)

    def sums_by_domain(self, values: Column) -> dict[str, float]:
        by_code = np.bincount(self._table.memberships.codes, values, self._domains.size)
        return {domain: by_code[codes].sum() for domain, codes in self._domains.codes_in.items() if codes}

    def is_dead(self, host: str) -> bool:
        rows = self._table.rows_of_host(host)
        return bool(rows) and not any(self._table.records[row].is_alive for row in rows)

    def domains_of(self, hosts: Iterable[str]) -> set[str]:
        known = filter(self._table.rows_of_host, hosts)  # a request may list any host
        return {
            domain for host in known for domain in self._table.domains_of(host, self._key, self._default_zone)
        }

    def is_full(self, domain: str) -> bool:
        return len(self._in_domain[domain]) >= self._most

    def in_domains_with_room(self, exempt: set[str]) -> Mask:
        """Return the rows that are in a domain, and in no full one other than these."""
        full = self._full.copy()
        for domain in filter(self.is_full, exempt):
            full[self._domains.codes_in[domain]] -= 1
        return np.asarray(self._domains.has_any & (full == 0)).take(self._table.memberships.codes)

    def _index(self, old: _Domains | None, _: object) -> _Domains:
        memberships, codes_in = self._table.memberships.values, defaultdict(list)
        if old and old.memberships is memberships and old.size == len(memberships):
            return old
        has_any = np.zeros(len(memberships), bool)
        for code, membership in enumerate(memberships):
            for domain in membership.domains(self._key, self._default_zone):
                codes_in[domain].append(code)
                has_any[code] = True
        return _Domains(memberships, len(memberships), codes_in, has_any)


def _destination(nodes: list[Record], alive: bool) -> list[str]:
    return [each.host for each in nodes if each.is_alive or not alive][:1]
