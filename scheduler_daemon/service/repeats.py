"""A request that comes again keeps what it was given."""

from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from scheduler_daemon.engine.decision import DecisionInputs
from scheduler_daemon.engine.owners import owners_of
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fit.demand import with_numbered
from scheduler_daemon.fleet.fleet import Fleet, in_service
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.errors import RequestSuperseded
from scheduler_daemon.model.ledger import Claim
from scheduler_daemon.model.request import RequestSpec, SelectCall
from scheduler_daemon.model.sharing import Owner
from scheduler_daemon.store.claims import Claimant


def with_earlier_claims(
    inputs: DecisionInputs,
    policy: Policy,
    view: PlanningView,
    call: SelectCall,
    claimant: Claimant,
    only_node: str | None,
) -> DecisionInputs:
    """Return the inputs with the claims that the call renews, and the instances that already run."""
    if only_node:
        node, claim = view.node_of_uuid.get(only_node, ""), view.claims.get(call.instances[0])
        if (
            claim
            and claim.node == node
            and _is_usable(view, node)
            and _is_for(claim, policy, call.spec, owners_of(policy, view, call, inputs.context))
        ):
            return replace(inputs, renewing=call.instances)
        return replace(inputs, among=Fleet(view).is_node([node]))
    renewing, running = [], {}
    for uuid in call.instances if call.claims else ():
        if (
            (claim := view.claims.get(uuid))
            and claim.digest == claimant.digest
            and _is_usable(view, claim.node)
        ):
            renewing.append(uuid)
        elif (confirmed_on := view.locations.settled.get(uuid)) is not None:
            if not (confirmed_on and (nodes := view.locations.reported.get(uuid))):
                raise RequestSuperseded(
                    f"This request was superseded for the instance {uuid}; nothing was claimed"
                )
            running[uuid] = confirmed_on if confirmed_on in nodes else nodes[0]
    return replace(inputs, renewing=renewing, running=running) if renewing or running else inputs


def _is_for(claim: Claim, policy: Policy, spec: RequestSpec, owners: Mapping[str, Owner]) -> bool:
    """Return whether the claim holds what this spec demands."""
    demand, held = policy.demands.of(spec), claim.instance
    sizes = (demand.total, with_numbered(demand.without_pcpu or demand.resources, demand.numbered))
    unplaced = structs.replace(held, numa=None, pci_devices=None, allocations=None, **Owner()._asdict())
    owner = Owner(held.project_id, held.preemptible, held.reservation)
    if any(owner) and owner != owners.get(held.uuid):
        return False
    is_same_kind = bool(demand.guest) == bool(held.numa or held.pci_devices)
    return is_same_kind and unplaced in [spec.instance(held.uuid, size) for size in sizes]


def _is_usable(view: PlanningView, node: str) -> bool:
    return node in view.row_of and bool(in_service(Fleet(view))[view.row_of[node]])
