from scheduler_daemon.analysis.moves.requests import MoveRequests
from scheduler_daemon.conf.config import Config
from scheduler_daemon.engine.configured_policy import load_policy
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.request import RequestSpec
from scheduler_daemon.model.snapshot import FleetSnapshot


class MoveSpecs:
    """This gives a conductor the requests on which a plan of moves was based."""

    def __init__(self, config: Config, fleet: FleetSnapshot) -> None:
        self._table = OfflineFleet(fleet).table
        self._requests = MoveRequests(load_policy(config), fleet.boot_records, fleet.groups)

    def of(self, instance: Instance, node: str) -> RequestSpec:
        """Return the request that moves an instance off the node that reports it, or raise InvalidRequest."""
        return self._requests.spec_for(self._table, self._table.row_of[node], instance)
