"""The fleet's columns, and the only code that writes them."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.distinct import Column, Distinct, Rows, read_only
from scheduler_daemon.fleet.kept import KeptColumns
from scheduler_daemon.fleet.tags import Tag, TagIndex
from scheduler_daemon.fleet.verdicts import Verdicts
from scheduler_daemon.model.layout import SHARED, Layout, holdings, is_part
from scheduler_daemon.model.ledger import INSTANCE_POOL, Claim, Listing, NodeState
from scheduler_daemon.model.node import Aggregate, Instance, Node
from scheduler_daemon.model.topology import Inventory

_decode_node = msgspec.json.Decoder(Node).decode
decode_listings = msgspec.json.Decoder(list[Listing], strict=False).decode
_decode_instances = msgspec.json.Decoder(list[Instance]).decode

_COLUMN_TYPES: dict[str, Any] = {
    "up": bool,
    "disabled": bool,
    "forced_down": bool,
    "claims": np.int64,
    "num_io_ops": np.int64,
    "failed_builds": np.int64,
    "failed_at": np.int64,
    "hypervisor_version": np.int64,
    "disk_available_least": np.int64,
    "free_pci_devices": np.int64,
    "revision": np.int64,  # no two states of any rows have the same
}
DISABLED_TRAIT = "COMPUTE_STATUS_DISABLED"
_NO_DISK_LIMIT = 2**40
_NO_PARTS: Mapping[str, int] = MappingProxyType({})
_COMMON_CLASSES = ("VCPU", "MEMORY_MB", "DISK_GB")


class Capabilities(Struct, frozen=True):
    hypervisor_type: str | None
    hypervisor_version: int | None
    cpu_info: dict[str, Any]
    supported_instances: list[list[str]]


class _Record(Struct, gc=False):
    """What a row holds besides its columns. Reports stay packed, which takes a fraction of the memory."""

    node: str
    host: str = ""
    uuid: str = ""
    shape: str = ""
    agent: bool = False
    reason: str = ""
    facts: bytes = b""
    instances: bytes = b"[]"
    parts: Mapping[str, int] = _NO_PARTS  # the use of its cells, devices and providers, which have no columns


class FleetTable:
    """One row for each node. Rows are dense, so removing a node moves another."""

    def __init__(self) -> None:
        self.records: list[_Record] = []
        self.row_of: dict[str, int] = {}
        self.node_of_uuid: dict[str, str] = {}
        self.claims: dict[str, Claim] = {}
        self.aggregates: dict[str, Aggregate] = {}
        self.aggregates_of_zone: dict[str, list[str]] = {}  # other threads read these, so none is changed
        self.aggregates_version = ""
        self.inventories: Distinct[Mapping[str, Inventory]] = Distinct()
        self.traits: Distinct[frozenset[str]] = Distinct()
        self.capabilities: Distinct[Capabilities] = Distinct()
        self.stats: Distinct[Mapping[str, str]] = Distinct()
        self.cells: Distinct[str] = Distinct()
        self.addresses: Distinct[str | None] = Distinct()
        self.layouts: Distinct[Layout] = Distinct()
        self.shared_use: Counter[str] = Counter()
        self.nodes_having: dict[str, set[str]] = {"failed_builds": set(), "free_pci_devices": set()}
        self.verdicts = Verdicts()
        self.kept = KeptColumns()
        self._provided_classes: frozenset[str] | None = None
        self._revisions = itertools.count(1)
        self._room = 0
        self._columns: dict[str, Column] = {name: np.zeros(0, kind) for name, kind in _COLUMN_TYPES.items()}
        self._reported: dict[str, Column] = {}
        self._pending: dict[str, Column] = {}
        self._used: dict[str, Column] = {}
        self._metrics: dict[str, Column] = {}
        self._views: dict[tuple[str, str], Column] = {}
        self._aggregate_keys: frozenset[str] | None = None
        self._nodes_of_host: dict[str, list[str]] = {}  # by lower-case name
        self._claimed_on: dict[str, set[str]] = {}
        self._tags = TagIndex()
        self._memberships: Distinct[Membership] | None = None
        self._name_order: Rows | None = None
        self._in_service: tuple[Column, Column] | None = None  # with the mask of the trait that went into it
        self._texts: dict[str, Distinct[str]] = {}

    def __len__(self) -> int:
        return len(self.records)

    # Reading

    def column(self, name: str) -> Column:
        return self._view("column", self._columns, name, 0)

    def reported(self, pool: str) -> Column:
        return self._view("reported", self._reported, pool, 0)

    def pending(self, pool: str) -> Column:
        return self._view("pending", self._pending, pool, 0)

    def used(self, pool: str) -> Column:
        return self._view("used", self._used, pool, 0)

    def pools_in_use(self) -> list[str]:
        return sorted(self._used.keys() - {INSTANCE_POOL})

    def resource_classes(self) -> list[str]:
        """Those that some node has, the three common ones first."""
        present = (
            self.inventories.values[code]
            for code in np.bincount(self.inventories.codes).nonzero()[0].tolist()
        )
        names = {name for inventory in present for name in inventory}
        return [*(name for name in _COMMON_CLASSES if name in names), *sorted(names - {*_COMMON_CLASSES})]

    def metric(self, name: str) -> Column:
        return self._view("metric", self._metrics, name, np.nan)

    def _view(self, family: str, arrays: dict[str, Column], name: str, absent: float) -> Column:
        if (view := self._views.get((family, name))) is None:
            if name not in arrays:
                return read_only(np.full(len(self), absent))
            view = self._views[family, name] = read_only(arrays[name][: len(self)])
        return view

    @property
    def in_service(self) -> Column:
        """Up, and disabled by neither a flag nor a trait."""
        by_trait = self.traits.map(DISABLED_TRAIT, lambda traits: DISABLED_TRAIT in traits)
        if self._in_service is None or self._in_service[0] is not by_trait:
            withheld = self.column("forced_down") | self.column("disabled") | by_trait
            self._in_service = by_trait, read_only(self.column("up") > withheld)
        return self._in_service[1]

    @property
    def aggregate_keys(self) -> frozenset[str]:
        """The keys of all aggregates' metadata."""
        if self._aggregate_keys is None:
            self._aggregate_keys = frozenset(
                key for each in self.aggregates.values() for key in each.metadata
            )
        return self._aggregate_keys

    @property
    def provided_classes(self) -> frozenset[str]:
        """Those that any child or shared provider has."""
        if self._provided_classes is None:
            children = (each for layout in self.layouts.values for each in layout.providers.values())
            shared = (each for aggregate in self.aggregates.values() for each in aggregate.providers)
            self._provided_classes = frozenset(
                name for each in (*children, *shared) for name in each.inventory
            )
        return self._provided_classes

    def facts(self, row: int) -> Node:
        """A fresh copy of the node's report, less its instances."""
        return _decode_node(self.records[row].facts)

    def reported_instances(self, row: int) -> list[Instance]:
        return _decode_instances(self.records[row].instances)

    def instances(self, row: int) -> dict[str, Instance]:
        """Those that the node reports, and those claimed on it."""
        claimed = (self.claims[uuid].instance for uuid in self._claimed_on.get(self.records[row].node, ()))
        return {instance.uuid: instance for instance in (*self.reported_instances(row), *claimed)}

    def reported_use(self, row: int, uuid: str) -> Mapping[str, int] | None:
        """What the node reports that the instance holds; None if it does not list it."""
        if uuid.encode() not in self.records[row].instances:
            return None
        listed = (each for each in decode_listings(self.records[row].instances) if each.uuid == uuid)
        return next((holdings(each.resources, each.parts) for each in listed), None)

    def rows_of_host(self, host: str, *, any_case: bool = False) -> list[int]:
        rows = (self.row_of[node] for node in self._nodes_of_host.get(host.lower(), ()))
        return [row for row in rows if any_case or self.records[row].host == host]

    def host_of(self, member: str) -> str:
        """Return the host that an aggregate's member names. A node's name stands for its host."""
        row = self.row_of.get(member)
        if row is None or self.records[row].host == member or self.rows_of_host(member):
            return member
        return self.records[row].host

    def tagged(self, tag: Tag) -> Column:
        """How many of each node's instances carry the tag."""
        counts = self._tags.counts(tag, self.row_of, lambda node: self.instances(self.row_of[node]).values())
        column = np.zeros(len(self), np.int64)
        column[[self.row_of[node] for node in counts]] = list(counts.values())
        return column

    def texts(self, field: str) -> Distinct[str]:
        """Every row's `host`, `node` or `uuid`."""
        if field not in self._texts:
            self._texts[field] = column = Distinct[str]()
            for row, record in enumerate(self.records):
                column.put(row, text := getattr(record, field), text)
        return self._texts[field]

    @property
    def name_order(self) -> Rows:
        """Each row's place when nodes are sorted by name. It breaks ties the same way in every process."""
        if self._name_order is None:
            self._name_order = np.empty(len(self), np.intp)
            self._name_order[[self.row_of[node] for node in sorted(self.row_of)]] = np.arange(len(self))
        return self._name_order

    @property
    def memberships(self) -> Distinct[Membership]:
        if self._memberships is None:
            by_host = defaultdict(list)
            for uuid, aggregate in sorted(self.aggregates.items()):
                for host in set(map(self.host_of, aggregate.hosts)):
                    by_host[host].append(uuid)
            shared: dict[tuple[str, ...], Membership] = {}
            self._memberships = Distinct()
            for row, record in enumerate(self.records):
                key = tuple(by_host.get(record.host, ()))
                if key not in shared:
                    shared[key] = Membership(self.aggregates[uuid] for uuid in key)
                self._memberships.put(row, shared[key], key)
        return self._memberships

    # Writing absolute values, as the store sends them

    def put_node(self, name: str, facts: bytes) -> None:
        node = _decode_node(facts)
        row = self.row_of[name] if name in self.row_of else self._add_row(name)
        record = self.records[row]
        if (record.host, record.uuid) != (node.host, node.uuid):
            self._unlist(record)
            record.host, record.uuid = node.host, node.uuid
            self._nodes_of_host.setdefault(node.host.lower(), []).append(name)
            self.node_of_uuid[node.uuid] = name
        record.facts = facts
        capabilities = Capabilities(
            node.hypervisor_type, node.hypervisor_version, node.cpu_info, node.supported_instances
        )
        self.inventories.put(row, node.inventory, frozenset(node.inventory.items()))
        self.traits.put(row, traits := frozenset([*node.traits, "OWNER_NOVA"]), traits)
        self.capabilities.put(row, capabilities, msgspec.json.encode(capabilities))
        self.stats.put(row, node.stats, frozenset(node.stats.items()))
        self.cells.put(row, node.cell, node.cell)
        self.addresses.put(row, node.host_ip, node.host_ip)
        columns, least = self._columns, node.disk_available_least
        columns["num_io_ops"][row] = node.num_io_ops
        columns["failed_builds"][row] = node.failed_builds
        columns["hypervisor_version"][row] = node.hypervisor_version or 0
        columns["disk_available_least"][row] = _NO_DISK_LIMIT if least is None else least
        parts = (node.numa, node.pci_pools, node.providers)
        if self.layouts.put_new(
            row, lambda: Layout(*parts), msgspec.json.encode(parts) if any(parts) else b""
        ):
            self._provided_classes = None
        self._put_parts(row, record.parts)
        self._put_amounts(self._metrics, row, node.metrics, np.nan)

    def put_instances(self, name: str, packed: bytes) -> None:
        if name in self.row_of:
            self.records[self.row_of[name]].instances = packed
            self._tags.outdate(name)

    def put_state(self, name: str, state: NodeState) -> None:
        if (row := self.row_of.get(name)) is None:
            return
        record = self.records[row]
        record.shape, record.agent, record.reason = state.shape, state.agent, state.reason
        columns = self._columns
        for flag, is_set in (
            ("up", state.up),
            ("disabled", state.disabled),
            ("forced_down", state.forced_down),
        ):
            if columns[flag].item(row) != is_set:
                columns[flag][row], self._in_service = is_set, None
        columns["claims"][row], columns["failed_at"][row] = state.claims, state.failed_at
        reported, pending = state.reported, state.pending
        used = reported | {pool: amount + reported.get(pool, 0) for pool, amount in pending.items()}
        parts = {pool: amount for pool, amount in used.items() if is_part(pool)}
        for arrays, amounts in ((self._reported, reported), (self._pending, pending), (self._used, used)):
            own = {pool: amounts[pool] for pool in amounts.keys() - parts.keys()} if parts else amounts
            self._put_amounts(arrays, row, own, 0)
        self._put_parts(row, parts)

    def _put_parts(self, row: int, parts: Mapping[str, int]) -> None:
        """Every change of a row ends here."""
        record = self.records[row]
        for amounts, sign in ((record.parts, -1), (parts, 1)):
            for pool in amounts:
                if pool.startswith(SHARED):
                    self.shared_use[pool] += sign * amounts[pool]
        record.parts = parts or _NO_PARTS
        pools = self.layouts[row].pci_pools
        free = pools and sum(max(pool.count - parts.get(name, 0), 0) for name, pool in pools.items())
        self._columns["free_pci_devices"][row] = free or 0
        for name, nodes in self.nodes_having.items():
            (nodes.add if self._columns[name][row] else nodes.discard)(record.node)
        self._columns["revision"][row] = next(self._revisions)
        self.kept.note_change(row)

    def mark_down(self, name: str) -> None:
        if name in self.row_of:
            self._columns["up"][self.row_of[name]], self._in_service = False, None
            self.kept.note_change(self.row_of[name])

    def put_claim(self, uuid: str, claim: Claim | None) -> None:
        """Record a claim, or its end. The node's totals come with its state."""
        if old := self.claims.pop(uuid, None):
            self._claimed_on[old.node].remove(uuid)
            if not self._claimed_on[old.node]:
                del self._claimed_on[old.node]
            self._tags.outdate(old.node)
        if claim:
            self.claims[uuid] = claim
            self._claimed_on.setdefault(claim.node, set()).add(uuid)
            self._tags.outdate(claim.node)

    def put_aggregate(self, uuid: str, aggregate: Aggregate | None) -> None:
        zones = self.aggregates_of_zone
        if (old := self.aggregates.pop(uuid, None)) and (zone := old.availability_zone):
            zones[zone] = [other for other in zones[zone] if other != uuid]
            if not zones[zone]:
                del zones[zone]
        if aggregate:
            self.aggregates[uuid] = aggregate
            if zone := aggregate.availability_zone:
                zones[zone] = [*zones.get(zone, ()), uuid]
        self._memberships = self._aggregate_keys = self._provided_classes = None
        self.verdicts.forget()
        self.kept.forget()

    def remove_node(self, name: str) -> None:
        if (row := self.row_of.pop(name, None)) is None:
            return
        self._put_parts(row, _NO_PARTS)
        for nodes in self.nodes_having.values():
            nodes.discard(name)
        self._unlist(self.records[row])
        self._tags.outdate(name)
        last = self.records.pop()
        if last.node != name:
            self.records[row], self.row_of[last.node] = last, row
        for arrays, absent in self._array_families():
            for array in arrays.values():
                array[row] = array[len(self)]
                array[len(self)] = absent
        for column in (
            self.inventories,
            self.traits,
            self.capabilities,
            self.stats,
            self.cells,
            self.addresses,
            self.layouts,
        ):
            column.fill_from_last(row)

    # Claiming without a store

    def move_claim(self, uuid: str, claim: Claim | None) -> None:
        """Replace an instance's claim and adjust the totals, as the store would."""
        for held, sign in ((self.claims.get(uuid), -1), (claim, 1)):
            if held and (row := self.row_of.get(held.node)) is not None:
                self._columns["claims"][row] += sign
                self._count(self._pending, row, self._beyond_reported(row, held), sign)
        self.put_claim(uuid, claim)

    @contextmanager
    def trial(self, uuids: list[str]) -> Iterator[None]:
        """Put these instances' claims back as they were, whatever `move_claim` does to them meanwhile."""
        before = {uuid: self.claims.get(uuid) for uuid in uuids}
        try:
            yield
        finally:
            for uuid, claim in before.items():
                if self.claims.get(uuid) is not claim:
                    self.move_claim(uuid, claim)

    @contextmanager
    def loaded_with(self, resources: Mapping[str, int], counts: Column) -> Iterator[None]:
        """For a while, each node's totals count that many more claims of this size."""

        def add(sign: int) -> None:
            self._columns["claims"][: len(self)] += sign * counts
            for pool, amount in {**resources, INSTANCE_POOL: 1}.items():
                for arrays in (self._pending, self._used):
                    self._array(arrays, pool, 0)[: len(self)] += sign * amount * counts

        add(1)
        kept, self.kept = self.kept, KeptColumns()
        try:
            yield
        finally:
            add(-1)
            self.kept = kept

    def count_reported(self, row: int, held: Mapping[str, int], sign: int) -> None:
        """Add an instance's holdings to a node's reported totals, or with a sign of -1 take them out."""
        self._count(self._reported, row, held, sign)

    def _count(self, totals: dict[str, Column], row: int, held: Mapping[str, int], sign: int) -> None:
        parts = dict(self.records[row].parts)
        for pool, amount in held.items():
            if is_part(pool):
                parts[pool] = parts.get(pool, 0) + sign * amount
            else:
                self._array(totals, pool, 0)[row] += sign * amount
                self._array(self._used, pool, 0)[row] += sign * amount
        self._put_parts(row, parts)

    def _beyond_reported(self, row: int, claim: Claim) -> Mapping[str, int]:
        held, reported = (
            holdings(claim.instance.resources, claim.parts),
            self.reported_use(row, claim.instance.uuid),
        )
        return held if reported is None or claim.adds else Counter(held) - Counter(reported)

    def _add_row(self, name: str) -> int:
        row = self.row_of[name] = len(self)
        self.records.append(_Record(name))
        if row == self._room:
            more = max(self._room, 16)
            self._room += more
            for arrays, absent in self._array_families():
                for key, array in arrays.items():
                    arrays[key] = np.append(array, np.full(more, absent, array.dtype))
        return row

    def _unlist(self, record: _Record) -> None:
        """Drop a row from the indexes by name."""
        if nodes := self._nodes_of_host.get(record.host.lower()):
            nodes.remove(record.node)
            if not nodes:
                del self._nodes_of_host[record.host.lower()]
        if self.node_of_uuid.get(record.uuid) == record.node:
            del self.node_of_uuid[record.uuid]
        self._memberships = self._name_order = None
        self._texts.clear()
        self._views.clear()
        self.kept.forget()

    def _array_families(self) -> list[tuple[dict[str, Column], float]]:
        return [
            *((each, 0) for each in (self._columns, self._reported, self._pending, self._used)),
            (self._metrics, np.nan),
        ]

    def _array(self, arrays: dict[str, Column], name: str, absent: float) -> Column:
        if name not in arrays:
            arrays[name] = np.full(self._room, absent)
        return arrays[name]

    def _put_amounts(
        self, arrays: dict[str, Column], row: int, amounts: Mapping[str, float], absent: float
    ) -> None:
        if not amounts.keys() <= arrays.keys():
            for name in amounts:
                self._array(arrays, name, absent)
        for name, array in arrays.items():
            array[row] = amounts.get(name, absent)
