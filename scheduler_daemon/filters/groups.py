"""The claim checks these hard policies of server groups again."""

from collections.abc import Collection

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.filters.base import Filter
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.rules.request import Request, destinations_of, members_of, view_of
from scheduler_daemon.rules.rule import Guarantee


class ServerGroupAntiAffinityFilter(Filter):
    """Keep hosts with fewer members than the group allows, and the host that the instance is on."""

    guaranteed = Guarantee.PER_HOST | Guarantee.MONOTONIC

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        group = request.spec.instance_group
        if not group or group.policy != "anti-affinity":
            return None
        has_room = members_of(request).counts < group.most_on_a_host
        own = request.hosts_of([request.instance_uuid])
        return has_room | fleet.is_host(own) if own else has_room

    def reason(self, host: HostState, request: Request) -> str:
        return f"already holds {len(request.members_on[host.host])} of the anti-affinity group"

    def cause(self, request: Request) -> str:
        return "already hold the anti-affinity group's limit"


class ServerGroupAffinityFilter(Filter):
    """Keep the host that the group is on or is moving to; any host, if there is none."""

    def guarantees(self, request: Request) -> Guarantee:
        group = request.spec.instance_group
        return Guarantee.NONE if group and group.shares_a_host else Guarantee.ALL

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        hosts = self._group_hosts(request)
        return fleet.is_host({*hosts, *destinations_of(request, [request.instance_uuid])}) if hosts else None

    def _group_hosts(self, request: Request) -> Collection[str]:
        group = request.spec.instance_group
        if not (group and group.shares_a_host):
            return ()
        ignore_dead_hosts = _leaves_dead_hosts(request, self.settings)
        return members_of(request).hosts_to_join(request.instance_uuid, ignore_dead_hosts=ignore_dead_hosts)

    def reason(self, host: HostState, request: Request) -> str:
        return f"the affinity group is on {', '.join(sorted(self._group_hosts(request)))}"

    def cause(self, request: Request) -> str:
        return "not the affinity group's host"


class ServerGroupSpreadFilter(Filter):
    """Under a group's rule `spread_by`, keep hosts whose racks or zones have room for another member."""

    def guarantees(self, request: Request) -> Guarantee:
        return Guarantee.NONE if _spread_key(request) else Guarantee.ALL

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        return (
            members_of(request).in_domains_with_room(self._own_domains(request))
            if _spread_key(request)
            else None
        )

    def _own_domains(self, request: Request) -> set[str]:
        """Return the domains that the instance is in already, where staying makes nothing worse."""
        return members_of(request).domains_of(request.hosts_of([request.instance_uuid]))

    def reason(self, host: HostState, request: Request) -> str:
        members = members_of(request)
        full = set(filter(members.is_full, members.domains_of([host.host]) - self._own_domains(request)))
        key = _spread_key(request)
        return f"its {key}, {min(full)}, already holds the group's limit" if full else f"has no {key}"

    def cause(self, request: Request) -> str:
        return f"in no {_spread_key(request)} with room for the group"


class ServerGroupWithinFilter(Filter):
    """Under a group's rule `within`, keep hosts in the rack or zone that the other members share."""

    def guarantees(self, request: Request) -> Guarantee:
        return Guarantee.NONE if _within_key(request) else Guarantee.ALL

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        if not _within_key(request):
            return None
        own = destinations_of(request, [request.instance_uuid])
        return members_of(request).in_domains(self._group_domains(request)) | fleet.is_host(own)

    def _group_domains(self, request: Request) -> set[str] | None:
        ignore_dead_hosts = _leaves_dead_hosts(request, self.settings)
        return members_of(request).domains_to_join(request.instance_uuid, ignore_dead_hosts=ignore_dead_hosts)

    def reason(self, host: HostState, request: Request) -> str:
        key, domains = _within_key(request), self._group_domains(request)
        if domains is None:
            return f"has no {key}"
        return (
            f"the group is in the {key} {min(domains)}" if domains else f"the group's members share no {key}"
        )

    def cause(self, request: Request) -> str:
        key = _within_key(request)
        return f"in no {key}" if self._group_domains(request) is None else f"outside the group's {key}"


def _leaves_dead_hosts(request: Request, settings: Settings) -> bool:
    """A new member must wait for a dead host, which may come back with the others still on it."""
    exists = bool(view_of(request).rows_reporting(request.instance_uuid))
    return exists and not settings.mode.hosts_check_groups


def _within_key(request: Request) -> str:
    group = request.spec.instance_group
    return (group.rules.within if group else None) or ""


def _spread_key(request: Request) -> str:
    group = request.spec.instance_group
    return (group.rules.spread_by if group else None) or ""
