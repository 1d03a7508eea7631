"""The mirror is a copy of the store's fleet, which only the feed writes."""

import itertools
from collections.abc import Iterable, Mapping
from functools import partial
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.categorical import Categorical
from scheduler_daemon.fleet.column_cache import Aspect
from scheduler_daemon.fleet.table import (
    FACT_FIELDS,
    NOTHING,
    Capabilities,
    FleetTable,
    Record,
    add_amounts,
    decode_node,
)
from scheduler_daemon.fleet.withheld import with_withheld
from scheduler_daemon.model.layout import SHARED, Layout, is_part
from scheduler_daemon.model.ledger import Claim, NodeState
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.topology import Provider

_NO_DISK_LIMIT = 2**40
_facts_of = attrgetter(*FACT_FIELDS)


class Mirror(FleetTable):
    def __init__(self) -> None:
        super().__init__()
        self._aggregates_of: dict[str, tuple[str, ...]] = {}  # by the name that they list
        self._descriptions: dict[str, tuple[int, Aggregate]] = {}  # each aggregate less its hosts, numbered
        self._numbers = itertools.count()

    def put_node(self, name: str, facts: bytes) -> None:
        node = decode_node(facts)
        if (row := self.row_of.setdefault(name, len(self))) == len(self):
            self.records.append(Record(name))
            self.cache.rows += 1
        old, least = self.records[row], node.disk_available_least
        record = replace(
            old,
            host=name if node.host == name else node.host,  # one string takes less memory than two
            uuid=node.uuid,
            facts=facts,
            failed_builds=node.failed_builds,
            hypervisor_version=node.hypervisor_version or 0,
            num_io_ops=node.num_io_ops,
            disk_available_least=_NO_DISK_LIMIT if least is None else least,
            metrics=node.metrics or NOTHING,
        )
        self._put_record(row, record)
        traits, parts = frozenset([*node.traits, "OWNER_NOVA"]), (node.numa, node.pci_pools, node.providers)
        able = Capabilities(
            node.hypervisor_type, node.hypervisor_version, node.cpu_info, node.supported_instances
        )
        if old.facts:
            self._count_providers(self.layouts[row].providers.values(), -1)
        self._count_providers(node.providers, 1)
        changes = [
            self.inventories.put(row, frozenset(node.inventory.items()), lambda: node.inventory),
            self.traits.put(row, traits, lambda: traits),
            self.capabilities.put(row, msgspec.json.encode(able), lambda: able),
            self.stats.put(row, frozenset(node.stats.items()), lambda: node.stats),
            self.cells.put(row, node.cell, lambda: node.cell),
            self.addresses.put(row, node.host_ip, lambda: node.host_ip),
            self.layouts.put(row, msgspec.json.encode(parts), lambda: Layout(*parts)),
        ]
        if any(changes):
            self.cache.note_change(row, Aspect.FACTS)
        if (old.host, old.uuid) != (node.host, node.uuid):
            self._unlist(old)
            self._nodes_of_host.setdefault(node.host.lower(), []).append(name)
            self.node_of_uuid[node.uuid] = name
            self.cache.note_change(row, Aspect.NAME)
            self._update_memberships({old.host, node.host})

    def put_instances(self, name: str, packed: bytes) -> None:
        if (row := self.row_of.get(name)) is not None:
            self._put_record(row, replace(self.records[row], instances=packed))

    def put_state(self, name: str, state: NodeState) -> None:
        if (row := self.row_of.get(name)) is None:
            return
        totals = itertools.chain(state.reported.items(), state.pending.items())
        parts = add_amounts({}, (each for each in totals if is_part(each[0])))
        record = replace(
            self.records[row],
            shape=state.shape,
            agent=state.agent,
            reason=state.reason,
            up=state.up,
            disabled=state.disabled,
            forced_down=state.forced_down,
            failed_at=state.failed_at,
            claims=state.claims,
            reported=_without(state.reported, parts),
            pending=_without(state.pending, parts),
            parts=parts or NOTHING,
            reserved=state.reserved or NOTHING,
            withheld=NOTHING,
        )
        self._put_record(row, record)
        if state.reserved or self.victims:
            self.adjust_totals(row)

    def adjust_totals(self, row: int) -> None:
        """Count the node's reserved room and victims. Its instances and claims must be in the mirror."""
        if record := with_withheld(self, row):
            self._put_record(row, record)

    def mark_down(self, name: str) -> None:
        if (row := self.row_of.get(name)) is not None:
            self._put_record(row, replace(self.records[row], up=False))

    def put_claim(self, uuid: str, claim: Claim | None) -> None:
        """Record a claim, or its end. The node's totals come with its state."""
        if old := self.claims.pop(uuid, None):
            _discard(self._claimed_on, old.node, uuid)
        if claim:
            self.claims[uuid] = claim
            self._claimed_on.setdefault(claim.node, set()).add(uuid)
        for each in (old, claim):
            if each and each.node in self.row_of:
                self.cache.note_change(self.row_of[each.node], Aspect.USE)

    def put_aggregate(self, uuid: str, aggregate: Aggregate | None) -> None:
        old = self.aggregates.pop(uuid, None)
        number, described = self._descriptions.pop(uuid, (0, None))
        if old and old.availability_zone:
            _discard(self.aggregates_of_zone, old.availability_zone, uuid)
        if aggregate:
            self.aggregates[uuid], description = aggregate, replace(aggregate, hosts=())
            self._descriptions[uuid] = (
                number if description == described else next(self._numbers),
                description,
            )
            if zone := aggregate.availability_zone:
                self.aggregates_of_zone.setdefault(zone, set()).add(uuid)
        for each, sign in ((old, -1), (aggregate, 1)):
            if each:
                add_amounts(self.aggregate_keys, ((key, 1) for key in each.metadata), sign)
                self._count_providers(each.providers, sign)
        self.aggregates_revision += 1
        self.sharing_revision += (old.providers if old else []) != (aggregate.providers if aggregate else [])
        before, after = ({*each.hosts} if each else set() for each in (old, aggregate))
        for member in before ^ after:
            others = (each for each in self._aggregates_of.pop(member, ()) if each != uuid)
            if listed_by := (*others, *[uuid] * (member in after)):
                self._aggregates_of[member] = listed_by
        keeps_description = aggregate and description == described
        self._update_memberships(before ^ after if keeps_description else before | after)

    def remove_node(self, name: str) -> None:
        if (row := self.row_of.pop(name, None)) is None:
            return
        old = self.records[row]
        self._put_record(row, Record(name))
        self._count_providers(self.layouts[row].providers.values(), -1)
        self._unlist(old)
        last = self.records.pop()
        self.cache.rows -= 1
        if last.node != name:
            self.records[row], self.row_of[last.node] = last, row
        for column in vars(self).values():
            if isinstance(column, Categorical):
                column.move(len(self), row)
        self.cache.note_change(row, Aspect.NAME)
        self._update_memberships([old.host])

    def _put_record(self, row: int, record: Record) -> None:
        old, self.records[row] = self.records[row], record
        for parts, sign in ((old.parts, -1), (record.parts, 1)) if old.parts is not record.parts else ():
            add_amounts(self.shared_use, (each for each in parts.items() if each[0].startswith(SHARED)), sign)
        self.cache.note_change(row, Aspect.USE if _facts_of(old) == _facts_of(record) else Aspect.FACTS)

    def _count_providers(self, providers: Iterable[Provider], sign: int) -> None:
        add_amounts(self.provided_classes, ((name, 1) for each in providers for name in each.inventory), sign)

    def _update_memberships(self, names: Iterable[str]) -> None:
        """Work out again the aggregates of the hosts that have one of these names, on them or on a node."""
        owners = (self.records[self.row_of[name]].host for name in names if name in self.row_of)
        for host in {*names, *owners} if self.records else ():
            rows = self.rows_of_host(host)
            nodes = (self.records[row].node for row in rows)
            members = {host, *(node for node in nodes if self.host_of(node) == host)}
            uuids = {uuid for member in members for uuid in self._aggregates_of.get(member, ())}
            listed = [self._descriptions[uuid] for uuid in sorted(uuids)]
            key = tuple(number for number, _ in listed)
            make = partial(Membership, (each for _, each in listed))
            for row in rows:
                if self.memberships.put(row, key, make):
                    self.cache.note_change(row, Aspect.FACTS)

    def _unlist(self, record: Record) -> None:
        """Drop a row from the indexes by name."""
        if nodes := self._nodes_of_host.get(record.host.lower()):
            nodes.remove(record.node)
            if not nodes:
                del self._nodes_of_host[record.host.lower()]
        if self.node_of_uuid.get(record.uuid) == record.node:
            del self.node_of_uuid[record.uuid]


def _without(amounts: Mapping[str, int], parts: Mapping[str, int]) -> Mapping[str, int]:
    return ({name: amounts[name] for name in amounts.keys() - parts.keys()} if parts else amounts) or NOTHING


def _discard(index: dict[str, set[str]], name: str, item: str) -> None:
    index[name].discard(item)
    if not index[name]:
        del index[name]
