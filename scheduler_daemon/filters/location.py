import numpy as np

from scheduler_daemon.filters.base import StaticFilter
from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.model.request import Destination
from scheduler_daemon.rules.request import Request


class RequestedHostFilter(StaticFilter):
    """Keep only the forced or requested host and node."""

    RUN_ON_REBUILD = True

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        spec = request.spec
        if not (spec.force_hosts or spec.force_nodes or spec.requested_destination):
            return None
        destination = spec.requested_destination or Destination()
        masks = []
        if spec.force_hosts:
            masks.append(fleet.is_host(spec.force_hosts, any_case=True))
        if spec.force_nodes:
            masks.append(fleet.is_node(spec.force_nodes))
        if destination.host:
            masks.append(fleet.is_host([destination.host], any_case=True))
        if destination.node:
            masks.append(fleet.is_node([destination.node]))
        return np.logical_and.reduce(masks) if masks else None

    def reason(self, host: HostState, request: Request) -> str:
        return "the request names another host or node"

    def cause(self, request: Request) -> str:
        return "not the requested host"


class IgnoredHostsFilter(StaticFilter):
    """Drop the hosts that the request rules out, such as the source of a move."""

    RUN_ON_REBUILD = True

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        ignored = request.spec.ignore_hosts
        return ~fleet.is_host(ignored, any_case=True) if ignored else None

    def reason(self, host: HostState, request: Request) -> str:
        return "is in the request's ignore_hosts"

    def cause(self, request: Request) -> str:
        return "excluded by the request"


class CellFilter(StaticFilter):
    """Keep a move inside its cell, unless it may cross."""

    RUN_ON_REBUILD = True

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        destination = request.spec.requested_destination
        if not destination or not destination.cell or destination.allow_cross_cell_move:
            return None
        return fleet.in_cell(destination.cell.uuid)

    def reason(self, host: HostState, request: Request) -> str:
        return f"is in another cell, {host.cell_uuid}"

    def cause(self, request: Request) -> str:
        return "in another cell"


class AvailabilityZoneFilter(StaticFilter):
    """Keep hosts in the requested zone."""

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        if not (zone := self._asked(request)):
            return None
        key = ("zone", zone, self.settings.general.default_availability_zone)
        return fleet.by_aggregates(key, lambda member: zone in self._zones(member))

    def _asked(self, request: Request) -> str | None:
        if self.settings.mode.api_prepares_requests:
            return request.spec.availability_zone
        return request.spec.availability_zone or self.settings.general.default_schedule_zone

    def _zones(self, member: Membership) -> set[str]:
        """A zone's name may hold commas."""
        named = member.whole_values("availability_zone") - {""}
        return named or {self.settings.general.default_availability_zone}

    def reason(self, host: HostState, request: Request) -> str:
        zones = ", ".join(sorted(self._zones(host.membership)))
        return f"is in zone {zones}, not {self._asked(request)}"

    def cause(self, request: Request) -> str:
        return f"outside zone {self._asked(request)}"


class RequestedAggregatesFilter(StaticFilter):
    """Keep hosts in the destination's aggregates, and out of its forbidden ones."""

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        destination = request.spec.requested_destination
        if not destination or not (destination.aggregates or destination.forbidden_aggregates):
            return None
        required = tuple(frozenset(item.lower().split(",")) for item in destination.aggregates)
        forbidden = frozenset(uuid.lower() for uuid in destination.forbidden_aggregates)
        passes = fleet.by_aggregates((self.name, forbidden), lambda member: not member.uuids & forbidden)
        for choices in required:
            outside = (node for each in choices for node in destination.aggregate_nodes.get(each, ()))
            names = [table_of(fleet).node_of_uuid.get(each, "") for each in outside]
            passes = passes & (self._in_any(fleet, choices) | fleet.is_node(names))
        return passes

    def _in_any(self, fleet: Fleet, uuids: frozenset[str]) -> Mask:
        return fleet.by_aggregates((self.name, "any", uuids), lambda member: bool(member.uuids & uuids))

    def reason(self, host: HostState, request: Request) -> str:
        return "is outside an aggregate that the request requires, or in one that it forbids"

    def cause(self, request: Request) -> str:
        return "outside the requested aggregates"


class RetryFilter(StaticFilter):
    """Drop the nodes on which this build has already failed."""

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        if not request.spec.retry:
            return None
        tried = np.zeros(len(fleet), bool)
        for node in request.spec.retry.hosts:
            tried |= fleet.is_host([node.host or ""]) & fleet.is_node([node.hypervisor_hostname or ""])
        return ~tried

    def reason(self, host: HostState, request: Request) -> str:
        return "was already tried for this build"

    def cause(self, request: Request) -> str:
        return "already tried"
