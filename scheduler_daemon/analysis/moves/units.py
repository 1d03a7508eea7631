"""A unit is what moves as one: an instance, or those members of an affinity group that share a node."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from scheduler_daemon.analysis.moves.requests import MoveRequests
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.request import RequestSpec


@dataclass(frozen=True, eq=False, slots=True)
class Unit:
    row: int
    instances: list[Instance]
    specs: list[RequestSpec]  # that move them; empty if there is an obstacle
    resources: dict[str, int]  # in all
    kind: Hashable  # equal for units that can take each other's place
    obstacle: str = ""  # why it can go nowhere
    turn: int = 0  # above 0 if it follows others by `same_host`, and then above their turns

    @property
    def memory_mb(self) -> int:
        return self.resources.get("MEMORY_MB", 0)

    @property
    def size(self) -> tuple[int, int]:
        return self.memory_mb, self.resources.get("VCPU", 0) + self.resources.get("PCPU", 0)


def units_on(view: PlanningView, row: int, requests: MoveRequests) -> list[Unit]:
    together: dict[str, list[Instance]] = defaultdict(list)
    for instance in view.reported_instances(row):
        if not _is_leaving(view, row, instance.uuid):
            group = requests.group_of(instance) if instance.group else None
            together[
                instance.group if group and instance.group and group.shares_a_host else instance.uuid
            ].append(instance)
    return [_unit(view, row, instances, requests) for instances in together.values()]


def _is_leaving(view: PlanningView, row: int, uuid: str) -> bool:
    """Return whether a move that is under way will take the instance off this node."""
    claim = view.claims.get(uuid)
    return (claim.node if claim else view.locations.reported[uuid][0]) != view.records[row].node


def _unit(view: PlanningView, row: int, instances: list[Instance], requests: MoveRequests) -> Unit:
    first, specs = instances[0], []
    resources = (
        dict(sum((Counter(each.resources) for each in instances[1:]), Counter(first.resources)))
        if instances[1:]
        else first.resources
    )
    obstacle = ""
    for each in instances:
        try:
            if not each.movable:
                raise InvalidRequest("it is marked `movable: false`")
            if each.uuid in view.claims or len(view.locations.reported[each.uuid]) > 1:
                raise InvalidRequest("it is in the middle of a move or a resize")
            if not any(each.resources.values()):
                raise InvalidRequest("it has no allocation, so its size is not known")
            specs.append(requests.spec_for(view, row, each))
        except InvalidRequest as error:
            whose = f"its affinity group must stay with {each.uuid}: " * (len(instances) > 1)
            obstacle = whose + str(error)
    spec = specs[0] if specs else None
    is_special = obstacle or not spec or spec.instance_group or first.allocations
    kind = first.uuid if is_special else requests.kind_of(view, row, first)
    return Unit(row, instances, [] if obstacle else specs, resources, kind, obstacle)
