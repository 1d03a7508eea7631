from collections.abc import Sequence
from dataclasses import replace

from scheduler_daemon.analysis.moves.hints import InstanceHints
from scheduler_daemon.analysis.moves.requests import MoveRequests
from scheduler_daemon.analysis.moves.units import Unit, units_on
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.request import INSTANCE_HINTS
from scheduler_daemon.model.snapshot import FleetSnapshot


class Planner:
    """This holds what every plan for a fleet starts from. Only a simulation changes its view."""

    def __init__(self, policy: Policy, snapshot: FleetSnapshot, fleet: OfflineFleet | None = None) -> None:
        self.policy, self.fleet = policy, fleet or OfflineFleet(snapshot)
        self.view: PlanningView = self.fleet.view()
        self.records = dict(snapshot.boot_records)
        self.requests = MoveRequests(policy, self.records, snapshot.groups)
        self._units: dict[int, tuple[bytes, list[Unit]]] = {}
        self.hints = InstanceHints(policy, self.records)

    def units_on(self, row: int) -> list[Unit]:
        listed = self.view.records[row].instances
        if row not in self._units or self._units[row][0] is not listed:
            units = [self._marked(each) for each in units_on(self.view, row, self.requests)]
            self._units[row] = listed, units
        return self._units[row][1]

    def hinting_at(self, unit: Unit, hint: str) -> Sequence[str]:
        """Return the instances whose hint names one of the unit's."""
        return [uuid for each in unit.instances for uuid in self.hints.owners(hint, each.uuid)]

    def _marked(self, unit: Unit) -> Unit:
        turn = max(self.hints.turn_of(each.uuid) for each in unit.instances)
        if turn or any(self.hinting_at(unit, hint) for hint in INSTANCE_HINTS):
            return replace(unit, kind=unit.instances[0].uuid, turn=turn)
        return unit
