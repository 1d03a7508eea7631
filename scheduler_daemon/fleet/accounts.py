"""What projects hold follows from their instances. The store keeps the same sums, in `accounts.lua`."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import or_

from msgspec import Struct

from scheduler_daemon.fleet.table import NOTHING, add_amounts
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.sharing import Account, charged_for
from scheduler_daemon.model.snapshot import FleetSnapshot


class Charge(Struct, frozen=True):
    """An instance is charged once, in each class for the most that it holds on any node."""

    project_id: str = ""
    preemptible: bool = False
    reservation: str = ""
    holds: dict[str, int] = {}

    @classmethod
    def of(cls, holders: Sequence[Instance]) -> "Charge":
        """`holders` are the instance as its claim has it, and then as each node reports it."""
        return cls(
            next(filter(None, (each.project_id for each in holders)), ""),
            bool(holders) and all(each.preemptible for each in holders),
            next(filter(None, (each.reservation for each in holders)), ""),
            dict(reduce(or_, map(charged_for, holders), Counter[str]())),
        )


def charges_in(snapshot: FleetSnapshot) -> dict[str, Charge]:
    """Return the charge of each instance that has a project."""
    pending = [each for entry in snapshot.nodes for each in entry.pending]
    everything = [*pending, *(each for entry in snapshot.nodes for each in entry.report.instances)]
    holders: dict[str, list[Instance]] = {each.uuid: [] for each in everything if each.project_id}
    for each in everything if holders else ():
        holders.get(each.uuid, []).append(each)
    return {uuid: Charge.of(each) for uuid, each in holders.items()}


def accounts_of(snapshot: FleetSnapshot) -> dict[str, Account]:
    """Add up the fleet's charges, if any quota or reservation needs them."""
    return added_charges(charges_in(snapshot).values()) if snapshot.quotas or snapshot.reservations else {}


def added_charges(charges: Iterable[Charge], start: Mapping[str, Account] = NOTHING) -> dict[str, Account]:
    accounts = defaultdict(Account, copy.deepcopy(dict(start)))
    for charge in (each for each in charges if each.project_id):
        account = accounts[charge.project_id]
        add_amounts(account.preemptible if charge.preemptible else account.held, charge.holds.items())
        if charge.reservation:
            add_amounts(account.drawn.setdefault(charge.reservation, {}), charge.holds.items())
    return dict(accounts)
