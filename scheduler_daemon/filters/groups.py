"""The hard policies of server groups. The claim checks them again."""

from collections.abc import Collection

from scheduler_daemon.filters.base import Filter
from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.distinct import Mask
from scheduler_daemon.fleet.fleet import Fleet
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
