"""A call's instances belong to a project, whose quota and reservation limit what they may hold."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import or_

from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.accounts import Charge
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.fleet.reserved_rooms import instances_drawing
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import InvalidRequest, NoValidHost, QuotaExceeded, UnsupportedRequest
from scheduler_daemon.model.ledger import Draw
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.request import SHARING_KEYS, SelectCall
from scheduler_daemon.model.sharing import Account, Owner, Reservation, charged_for, over_quota, used_up

_NO_ACCOUNT = Account()


def owners_of(policy: Policy, view: PlanningView, call: SelectCall, context: Context) -> dict[str, Owner]:
    """Return each instance's owner. One that is running keeps its own, whoever asks to move it."""
    spec = call.spec
    if not policy.settings.mode.keeps_projects:
        for key in (key for key in SHARING_KEYS if getattr(spec, key)):
            raise UnsupportedRequest(f"Unsupported request: {key} is not for a Nova cloud")
        return {}
    owners = {}
    for uuid in call.instances:
        if reports := _reports_of(view, uuid):
            own = Charge.of(reports)
            reservation = "" if own.preemptible else own.reservation or spec.reservation or ""
            owners[uuid] = Owner(
                own.project_id or spec.project_id or "", own.preemptible or None, reservation
            )
        else:
            claimed_for = claim.instance.project_id if (claim := view.claims.get(uuid)) else ""
            project_id = spec.project_id or claimed_for or context.project_id or ""
            owners[uuid] = Owner(project_id, spec.preemptible or None, spec.reservation or "")
    return owners


def reservation_for(view: PlanningView, owners: Mapping[str, Owner]) -> Reservation | None:
    """Return the reservation that all these instances draw on, if there is one."""
    drawn = {uuid: owner for uuid, owner in owners.items() if owner.reservation}
    for uuid, owner in drawn.items():
        if not _open_to(view, owner) and Charge.of(_reports_of(view, uuid)).reservation != owner.reservation:
            project = (
                f"the project {owner.project_id!r}" if owner.project_id else "a request with no project_id"
            )
            raise InvalidRequest(f"Invalid request: {project} has no reservation {owner.reservation!r}")
    return _open_to(view, next(iter(drawn.values()))) if drawn and len({*owners.values()}) == 1 else None


def _open_to(view: PlanningView, owner: Owner) -> Reservation | None:
    found = view.reservations.get(owner.reservation)
    return (
        found
        if found and found.project_id == owner.project_id and not found.has_ended(view.locations.now)
        else None
    )


def draw_on(policy: Policy, view: FleetTable, reservation: Reservation) -> Draw:
    """A reservation's instances may together hold what its places would, even while some are lost."""
    sizes = [charged_for(each.instance("")) for each in reservation.places]
    largest = reduce(or_, sizes) if sizes else policy.demands.of(reservation.request).total
    limits = Counter({name: amount * reservation.count for name, amount in largest.items()})
    # An instance on a dead host may be replaced, though it still counts in the account.
    up = Fleet(view).up
    dead = {each.uuid: each for _, each in instances_drawing(view, reservation, ~up)}
    alive = {each.uuid for _, each in instances_drawing(view, reservation, up)} if dead else set()
    for uuid in dead.keys() - alive:
        limits.update({name: amount for name, amount in charged_for(dead[uuid]).items() if name in largest})
    return Draw(reservation.name, dict(limits))


def past_a_limit(
    view: PlanningView, instances: Iterable[Instance], draw: Draw | None
) -> QuotaExceeded | NoValidHost | None:
    """Return why claims for these instances would be refused. `claim_sharing.lua` makes the same check."""
    more, more_drawn, drawer = defaultdict[str, Counter[str]](Counter), Counter[str](), ""
    for instance in instances:
        reports, claim = _reports_of(view, instance.uuid), view.claims.get(instance.uuid)
        old, new = (
            Charge.of([claim.instance, *reports] if claim else reports),
            Charge.of([instance, *reports]),
        )
        if old.project_id != new.project_id or old.preemptible:
            old = Charge()
        if not new.preemptible:
            more[new.project_id].update(new.holds)
            more[new.project_id].subtract(old.holds)
        if draw:
            drawer = new.project_id
            more_drawn.update(new.holds)
            more_drawn.subtract(old.holds if old.reservation == draw.name else {})
    quotas, accounts = view.locations.quotas, view.locations.accounts
    for project, asked in more.items():
        if excess := _excess(quotas.get(project, {}), accounts.get(project, _NO_ACCOUNT).held, asked):
            return over_quota(project, *excess)
    if draw and (
        excess := _excess(draw.limits, accounts.get(drawer, _NO_ACCOUNT).drawn.get(draw.name, {}), more_drawn)
    ):
        return used_up(draw.name, *excess)
    return None


def _excess(
    limits: Mapping[str, int], held: Mapping[str, int], asked: Counter[str]
) -> tuple[str, int, int, int] | None:
    for name, limit in sorted(limits.items()):
        if asked[name] > 0 and held.get(name, 0) + asked[name] > limit:
            return name, limit, held.get(name, 0), asked[name]
    return None


def _reports_of(view: PlanningView, uuid: str) -> list[Instance]:
    return [
        each
        for row in view.rows_reporting(uuid)
        for each in view.reported_instances(row)
        if each.uuid == uuid
    ]


def most_allowed(view: PlanningView, owner: Owner, size: Mapping[str, int], draw: Draw | None) -> int | None:
    """Return how many more of this size the quota and the reservation allow, if they limit it."""
    account = view.locations.accounts.get(owner.project_id, _NO_ACCOUNT)
    bounds = [] if owner.preemptible else [(view.locations.quotas.get(owner.project_id, {}), account.held)]
    bounds += [(draw.limits, account.drawn.get(draw.name, {}))] if draw else []
    counts = (
        (limit - held.get(name, 0)) // size[name]
        for limits, held in bounds
        for name, limit in limits.items()
        if size.get(name)
    )
    return min((max(each, 0) for each in counts), default=None)
