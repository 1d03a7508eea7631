from scheduler_daemon.engine.decision import Decision
from scheduler_daemon.fleet.table import FleetTable


def aggregate_basis(decision: Decision, fleet: FleetTable, project_id: str | None) -> object:
    """Return all that a decision rests on among the aggregates, to be compared after some have changed."""
    hosts = {each.host for choices in decision.selections for each in choices}
    hosts.update(decision.plan.group.domains if decision.plan and decision.plan.group else ())
    memberships = {
        host: [fleet.memberships[row].aggregates for row in fleet.rows_of_host(host)] for host in hosts
    }
    # An aggregate that names the project can confine it, and a shared pool's use depends on its hosts.
    others = {
        uuid: each if each.providers else each.metadata
        for uuid, each in fleet.aggregates.items()
        if (each.providers and not hosts.isdisjoint(map(fleet.host_of, each.hosts)))
        or (project_id and any(project_id in value for value in each.metadata.values()))
    }
    return memberships, others
