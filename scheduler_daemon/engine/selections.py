from collections.abc import Iterable

from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.rule_errors import RuleErrors
from scheduler_daemon.engine.shortlist import Funnel
from scheduler_daemon.fit.assignment import by_provider_uuid
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.formats.wire_selections import LIMIT_NAMES
from scheduler_daemon.model.ledger import PlannedClaim
from scheduler_daemon.model.selection import NumaLimits, Selection
from scheduler_daemon.rules.request import Request, assigner_for, view_of


def selections_of(
    policy: Policy,
    request: Request,
    funnel: Funnel,
    placed: Iterable[tuple[int, PlannedClaim | None, list[int]]],
) -> list[list[Selection]]:
    """`placed` has each instance's row, its claim, and the rows of its alternates."""
    view, spec = view_of(request), request.spec
    assigner = assigner_for(Fleet(view, policy.ratio_keys), request)
    plain = spec.instance("", request.demand.total)

    named = set[str]()  # a request's claims on one node share their victims, and the first names them

    def selection(row: int, claim: PlannedClaim | None) -> Selection:
        record, instance = view.records[row], claim.instance if claim else plain
        zones = view.memberships[row].zones(policy.settings.general.default_availability_zone)
        allocations, mappings = by_provider_uuid(view, row, instance, claim.mappings if claim else {})
        with RuleErrors("A filter's limits"):  # one in Nova's form leaves them for the compute service
            limits = {
                name: int(each)
                for name, each in funnel.limits.get(row, {}).items()
                if each and name in LIMIT_NAMES
            }
        victims = [uuid for uuid in claim.evict if uuid not in named] if claim else []
        named.update(victims)
        return Selection(
            evict=victims,
            host=record.host,
            node=record.node,
            node_uuid=record.uuid,
            cell=view.cells[row],
            availability_zone=spec.availability_zone if spec.availability_zone in zones else min(zones),
            resources=None if spec.is_rebuild else dict(instance.resources),
            limits=limits,
            allocations=allocations,
            mappings=mappings,
            numa_limits=NumaLimits(*assigner.ratios(row), spec.network_metadata) if instance.numa else None,
        )

    others: dict[int, Selection] = {}

    def alternate(row: int) -> Selection:
        return others.get(row) or others.setdefault(row, selection(row, assigner.placement(row, plain)))

    return [[selection(row, claim), *map(alternate, rows)] for row, claim, rows in placed]
