from dataclasses import replace

from msgspec import structs

from scheduler_daemon.engine.decision import Decision
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.ledger import Refusal


class StaleDecision(Refusal):
    """Aggregates changed while a decision was made. `fleet` must still be as the decision saw it."""

    def __init__(self, decision: Decision, fleet: FleetTable, project_id: str | None) -> None:
        super().__init__("aggregates changed")
        self._decision: Decision | None = decision
        self._project_id = project_id
        self._hosts = {each.host for choices in decision.selections for each in choices}
        self._hosts.update(decision.plan.group.domains if decision.plan and decision.plan.group else ())
        self._basis = self._basis_in(fleet)

    def renewed(self, fleet: FleetTable) -> Decision | None:
        """Return the decision for the fleet's present aggregates, if it would rest on the same ones."""
        decision, self._decision = self._decision, None
        if not (decision and decision.plan) or self._basis_in(fleet) != self._basis:
            return None
        return replace(
            decision, plan=structs.replace(decision.plan, aggregates_version=fleet.aggregates_version)
        )

    def _basis_in(self, fleet: FleetTable) -> object:
        memberships = {
            host: [fleet.memberships[row].aggregates for row in fleet.rows_of_host(host)]
            for host in self._hosts
        }
        # An aggregate that names the project can confine it, and a shared pool's use depends on its hosts.
        sharing = {
            uuid: each
            for uuid, each in fleet.aggregates.items()
            if each.providers and not self._hosts.isdisjoint(map(fleet.host_of, each.hosts))
        }
        naming = {
            uuid: each.metadata
            for uuid, each in fleet.aggregates.items()
            if self._project_id and any(self._project_id in value for value in each.metadata.values())
        }
        return memberships, sharing, naming
