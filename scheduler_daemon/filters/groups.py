"""The hard policies of server groups. The claim checks them again."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from scheduler_daemon.filters.base import Filter
from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.distinct import Mask
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.fleet.host import HostState


class ServerGroupAntiAffinityFilter(Filter):
    """Keep hosts with fewer members than the group allows, and the host that the instance is on."""

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        group = request.spec.instance_group
        if not group or group.policy != "anti-affinity":
            return None
        full = {host for host, members in request.members_on.items() if len(members) >= group.most_on_a_host}
        return ~fleet.is_host(full - request.hosts_of([request.instance_uuid]))

    def reason(self, host: HostState, request: Request) -> str:
        return f"already holds {len(request.members_on[host.host])} of the anti-affinity group"

    def cause(self, request: Request) -> str:
        return "already hold the anti-affinity group's limit"


class ServerGroupAffinityFilter(Filter):
    """Keep the hosts that the group is on; any host, if it is on none."""

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        hosts = self._group_hosts(request)
        return fleet.is_host({*hosts, *request.hosts_of([request.instance_uuid])}) if hosts else None

    def _group_hosts(self, request: Request) -> Collection[str]:
        group = request.spec.instance_group
        if not group or group.policy != "affinity":
            return ()
        alone = {request.instance_uuid}
        return {*group.hosts, *(host for host, members in request.members_on.items() if members != alone)}

    def reason(self, host: HostState, request: Request) -> str:
        return f"the affinity group is on {', '.join(sorted(self._group_hosts(request)))}"

    def cause(self, request: Request) -> str:
        return "not the affinity group's host"


class ServerGroupSpreadFilter(Filter):
    """Under a group's rule `spread_by`, keep hosts whose racks or zones have room for another member."""

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        if not (key := _spread_key(request)):
            return None
        full, default = self._full_domains(fleet, request), self.settings.general.default_availability_zone
        memberships = table_of(fleet).memberships
        verdicts = [bool(own := each.domains(key, default)) and not own & full for each in memberships.values]
        return np.array(verdicts, bool).take(memberships.codes)

    def domains_of(self, fleet: Fleet, request: Request, host: str) -> frozenset[str]:
        table, default = table_of(fleet), self.settings.general.default_availability_zone
        return table.memberships[table.rows_of_host(host)[0]].domains(_spread_key(request), default)

    def _full_domains(self, fleet: Fleet, request: Request) -> set[str]:
        assert request.spec.instance_group
        members: dict[str, set[str]] = defaultdict(set)
        for host, uuids in request.members_on.items():
            for domain in self.domains_of(fleet, request, host):
                members[domain] |= uuids
        for host in request.hosts_of([request.instance_uuid]):  # staying put makes nothing worse
            for domain in self.domains_of(fleet, request, host):
                members.pop(domain, None)
        most = request.spec.instance_group.rules.max_server_per_domain or 1
        return {domain for domain, uuids in members.items() if len(uuids) >= most}

    def reason(self, host: HostState, request: Request) -> str:
        full = self.domains_of(host.fleet, request, host.host) & self._full_domains(host.fleet, request)
        key = _spread_key(request)
        return f"its {key}, {min(full)}, already holds the group's limit" if full else f"has no {key}"

    def cause(self, request: Request) -> str:
        return f"in no {_spread_key(request)} with room for the group"


def _spread_key(request: Request) -> str:
    group = request.spec.instance_group
    return (group.rules.spread_by if group else None) or ""
