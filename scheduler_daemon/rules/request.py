import copy
import math
import time
from collections.abc import Iterable, Mapping
from typing import Any

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.fit.assignment import Assigner
from scheduler_daemon.fit.demand import Demand
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.group_members import GroupMembers
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import SchedulerBusy
from scheduler_daemon.model.request import RequestSpec


class DeadlineExceeded(SchedulerBusy):
    """A decision was still being worked out at the request's deadline."""


class Request:
    def __init__(
        self,
        spec: RequestSpec,
        demand: Demand,
        context: Context,
        view: PlanningView,
        settings: Settings,
        deadline: float = math.inf,
    ) -> None:
        self.spec, self.flavor, self.image = spec, spec.flavor, spec.image
        self.demand, self.context, self.now = demand, context, view.locations.now
        self.instance_uuid, self.index = spec.instance_uuid or "", 0
        self._view, self._settings, self._deadline = view, settings, deadline
        self._members = _members_in(view, spec, settings)

    def get_scheduler_hint(self, hint_name: str, default: Any = None) -> Any:
        return self.spec.get_scheduler_hint(hint_name, default)

    @property
    def members_on(self) -> Mapping[str, set[str]]:
        """This holds the group's members by host, with those that this request has placed."""
        return self._members.on_host if self._members else {}

    def hosts_of(self, uuids: Iterable[str]) -> set[str]:
        """Return where the instances are claimed or reported, if the request mentions them."""
        return {each.host for uuid in uuids for each in self._view.nodes_of(uuid)}

    def held_already(self, resource_class: str) -> dict[int, int]:
        """Return by row what this instance is reported to hold, which a resize need not find again."""
        return {row: held.get(resource_class, 0) for row, held in self.own_holdings().items()}

    def own_holdings(self) -> dict[int, Mapping[str, int]]:
        if self._settings.mode.resize_holds_both_sizes:
            return {}
        rows = self._view.rows_reporting(self.instance_uuid)
        return {row: held for row in rows if (held := self._view.reported_use(row, self.instance_uuid))}

    def check_deadline(self) -> None:
        """Raise DeadlineExceeded if the request's time is up. A rule that searches calls this as it goes."""
        if time.monotonic() > self._deadline:
            seconds = self._settings.scheduler.request_deadline
            raise DeadlineExceeded(f"The search for hosts did not end within {seconds:g} seconds")


def view_of(request: Request) -> PlanningView:
    """Return the shared state behind a request, which plugins are not given."""
    return request._view


def destinations_of(request: Request, uuids: Iterable[str]) -> set[str]:
    """Return the hosts that the instances will be on, once those that are moving have arrived."""
    return {nodes[0].host for uuid in uuids if (nodes := request._view.nodes_of(uuid))}


def members_of(request: Request) -> GroupMembers:
    assert request._members
    return request._members


def with_view(request: Request, view: PlanningView) -> Request:
    """Return the same request, to be judged in another view."""
    twin = copy.copy(request)
    twin._view, twin._members = view, _members_in(view, request.spec, request._settings)
    return twin


def assigner_for(
    fleet: Fleet, request: Request, own_holdings: Mapping[int, Mapping[str, int]] | None = None
) -> Assigner:
    pack = request._settings.compute.packing_host_numa_cells_allocation_strategy
    return Assigner(
        fleet, request.demand, request.own_holdings() if own_holdings is None else own_holdings, pack
    )


def _members_in(view: PlanningView, spec: RequestSpec, settings: Settings) -> GroupMembers | None:
    return view.members(spec, settings.general.default_availability_zone) if spec.instance_group else None
