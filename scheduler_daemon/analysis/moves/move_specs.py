from collections.abc import Iterable

from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.conf.config import Config
from scheduler_daemon.engine.configured_policy import load_policy
from scheduler_daemon.model.move_plan import PlannedMove
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.request import RequestSpec
from scheduler_daemon.model.snapshot import FleetSnapshot


class MoveSpecs:
    """This gives a conductor the requests on which a plan of moves was based."""

    def __init__(self, config: Config, fleet: FleetSnapshot) -> None:
        self._planner = Planner(load_policy(config), fleet)

    def of(self, instance: Instance, node: str) -> RequestSpec:
        """Return the request that moves an instance off the node that reports it, or raise InvalidRequest."""
        view = self._planner.view
        return self._planner.requests.spec_for(view, view.row_of[node], instance)

    def broken_hints(self, moves: Iterable[PlannedMove]) -> list[str]:
        """Describe each hint that these moves would break by moving the instance that it names."""
        view = self._planner.view
        targets = {each.instance: view.records[view.row_of[each.target]].host for each in moves}
        return [
            f"{each.owner} names {each.moved} in the hint {each.hint}"
            for each in self._planner.hints.broken_by(targets, view)
        ]
