import bisect
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from operator import attrgetter
from types import MappingProxyType
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import DTypeLike

from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.categorical import Categorical
from scheduler_daemon.fleet.column_cache import Aspect, Column, ColumnCache, Rows
from scheduler_daemon.model.image_properties import canonical_properties
from scheduler_daemon.model.layout import Layout, holdings
from scheduler_daemon.model.ledger import Claim, ListedInstance
from scheduler_daemon.model.node import Aggregate, Instance, Node
from scheduler_daemon.model.sharing import Reservation, ReservedRoom, Victim
from scheduler_daemon.model.topology import Inventory

decode_node = msgspec.json.Decoder(Node).decode
decode_instances = msgspec.json.Decoder(list[Instance]).decode
decode_listings = msgspec.json.Decoder(list[ListedInstance], strict=False).decode

DISABLED_TRAIT = "COMPUTE_STATUS_DISABLED"
# With this too, a node is disabled only because its cell is, and so takes moves within the cell.
CELL_DISABLED_TRAIT = "CUSTOM_CELL_DISABLED"
FLAGS = ("up", "disabled", "forced_down")
FACT_FIELDS = (*FLAGS, "failed_builds", "failed_at", "hypervisor_version")  # they are Aspect.FACTS
NOTHING: Mapping[str, Any] = MappingProxyType({})


class Capabilities(Struct, frozen=True):
    hypervisor_type: str | None
    hypervisor_version: int | None
    cpu_info: dict[str, Any]
    supported_instances: list[list[str]]


class Record(Struct, frozen=True, gc=False):
    """A record is one node's row. Its report stays packed, which takes a fraction of the memory."""

    node: str
    host: str = ""
    uuid: str = ""
    facts: bytes = b""
    instances: bytes = b"[]"
    shape: str = ""
    agent: bool = False
    reason: str = ""
    up: bool = False
    disabled: bool = False
    forced_down: bool = False
    failed_builds: int = 0
    failed_at: int = 0
    hypervisor_version: int = 0
    num_io_ops: int = 0
    disk_available_least: int = 0
    metrics: Mapping[str, float] = NOTHING
    claims: int = 0
    reported: Mapping[str, int] = NOTHING  # by resource class
    pending: Mapping[str, int] = NOTHING
    parts: Mapping[str, int] = NOTHING  # the use of its cells, devices and providers, by pool
    reserved: Mapping[str, ReservedRoom] = NOTHING  # by reservation
    withheld: Mapping[str, int] = NOTHING  # what `with_withheld` has added to `pending` and `parts`

    @property
    def is_alive(self) -> bool:
        return self.up and not self.forced_down

    def used(self, pool: str) -> int:
        return self.reported.get(pool, 0) + self.pending.get(pool, 0)


class FleetTable:
    """The table has a row for each node. The feed writes a `Mirror`, and a plan a `PlanningView`."""

    def __init__(self) -> None:
        self.cache = cache = ColumnCache()
        self.records: list[Record] = []
        self.row_of: dict[str, int] = {}
        self.node_of_uuid: dict[str, str] = {}
        self.claims: dict[str, Claim] = {}
        self.shared_use: dict[str, int] = {}  # by pool
        self.reservations: dict[str, Reservation] = {}
        self.victims: dict[str, Victim] = {}  # by instance
        self.aggregates: dict[str, Aggregate] = {}
        self.aggregates_version = ""
        self.aggregates_of_zone: dict[str, set[str]] = {}
        self.aggregate_keys: dict[str, int] = {}  # how many aggregates have each key in their metadata
        self.provided_classes: dict[str, int] = {}  # how many child and shared providers offer each class
        self.aggregates_revision = 0  # it rises with every change of an aggregate
        self.sharing_revision = 0  # it rises when a shared provider changes
        self.inventories = Categorical[Mapping[str, Inventory]]("inventory", cache)
        self.traits = Categorical[frozenset[str]]("traits", cache)
        self.capabilities = Categorical[Capabilities]("capabilities", cache)
        self.stats = Categorical[Mapping[str, str]]("stats", cache)
        self.cells = Categorical[str]("cell", cache)
        self.addresses = Categorical[str | None]("address", cache)
        self.layouts = Categorical[Layout]("layout", cache)
        self.memberships = Categorical[Membership]("membership", cache)
        self._nodes_of_host: dict[str, list[str]] = {}  # by lower-case name
        self._claimed_on: dict[str, set[str]] = {}

    def __len__(self) -> int:
        return len(self.records)

    def column(self, field: str) -> Column:
        """Return one of the records' numbers or flags."""
        aspect = Aspect.FACTS if field in FACT_FIELDS else Aspect.USE
        return self._from_records(field, attrgetter(field), bool if field in FLAGS else np.int64, aspect)

    def reported(self, pool: str) -> Column:
        return self._from_records(("reported", pool), lambda each: each.reported.get(pool, 0))

    def pending(self, pool: str) -> Column:
        return self._from_records(("pending", pool), lambda each: each.pending.get(pool, 0))

    def used(self, pool: str) -> Column:
        return self._from_records(("used", pool), lambda each: each.used(pool))

    def withheld(self, pool: str) -> Column:
        return self._from_records(("withheld", pool), lambda each: each.withheld.get(pool, 0))

    def metric(self, name: str) -> Column:
        return self._from_records(("metric", name), lambda each: each.metrics.get(name, np.nan), float)

    def free_pci_devices(self) -> Column:
        def free(record: Record) -> int:
            pools = self.layouts[self.row_of[record.node]].pci_pools
            return sum(max(pool.count - record.parts.get(name, 0), 0) for name, pool in pools.items())

        return self._from_records("free devices", free)

    def count_instances(self, label: str = "") -> Column:
        """Count each node's instances that have a label, which is `flavor=NAME` or `image.KEY=VALUE`."""
        return self._from_records(("labelled", label), lambda each: self._labels(each.node).get(label, 0))

    def _labels(self, node: str) -> Counter[str]:
        def labels_of(record: Record) -> Counter[str]:
            found: list[str] = []
            for each in self.instances(self.row_of[record.node]).values():
                properties = canonical_properties(each.image_properties).items()
                found += ["", f"flavor={each.flavor}", *(f"image.{key}={value}" for key, value in properties)]
            return Counter(map(sys.intern, found))

        return self._from_records("labels", labels_of, object)[self.row_of[node]]  # type: ignore[no-any-return]

    def _from_records(
        self,
        key: Hashable,
        read: Callable[[Record], Any],
        dtype: DTypeLike = np.int64,
        aspect: Aspect = Aspect.USE,
    ) -> Column:
        def formula(rows: Rows | slice) -> Column:
            records = (
                self.records if isinstance(rows, slice) else map(self.records.__getitem__, rows.tolist())
            )
            return np.fromiter(map(read, records), dtype)

        return self.cache.column(key, formula, aspect)

    def texts(self, field: str) -> Categorical[str]:
        """Return every row's `host`, `node` or `uuid`."""

        def update(column: Categorical[str] | None, changed: Rows) -> Categorical[str]:
            column = column or Categorical(field, self.cache.root)
            for row in changed.tolist():
                column.put(row, text := getattr(self.records[row], field), text.__str__)
            return column

        return self.cache.get(("texts", field), Aspect.NAME, update)

    @property
    def name_order(self) -> Rows:
        """This is each row's place by node name, which breaks ties the same way in every process."""

        def name_of(row: int) -> str:
            return self.records[row].node

        def update(order: Rows | None, changed: Rows) -> Rows:
            by_name = changed[:0] if order is None else _inverse(order)
            kept = by_name[(by_name < len(self)) & ~np.isin(by_name, changed)]
            new = sorted(changed.tolist(), key=name_of)
            return _inverse(
                np.insert(kept, [bisect.bisect(kept, name_of(row), key=name_of) for row in new], new)
            )

        return self.cache.get("name order", Aspect.NAME, update)

    def layout_of(self, node: str) -> Layout | None:
        return self.layouts[self.row_of[node]] if node in self.row_of else None

    def facts(self, row: int) -> Node:
        """Return a fresh copy of the node's report, less its instances."""
        return decode_node(self.records[row].facts)

    def reported_instances(self, row: int) -> list[Instance]:
        return decode_instances(self.records[row].instances)

    def instances(self, row: int) -> dict[str, Instance]:
        """Return the instances that the node reports and those claimed on it, by UUID."""
        claimed = (claim.instance for claim in self.claims_on(row))
        return {instance.uuid: instance for instance in (*self.reported_instances(row), *claimed)}

    def claims_on(self, row: int) -> list[Claim]:
        node = self.records[row].node
        claims = map(self.claims.get, dict.fromkeys(self._claimed(node)))
        return [claim for claim in claims if claim and claim.node == node]

    def _claimed(self, node: str) -> Iterable[str]:
        return self._claimed_on.get(node, ())

    def reported_use(self, row: int, uuid: str) -> Mapping[str, int] | None:
        """Return what the node reports that the instance holds, or None if it does not list it."""
        if uuid.encode() not in self.records[row].instances:
            return None
        listed = (each for each in decode_listings(self.records[row].instances) if each.uuid == uuid)
        return next((holdings(each.resources, each.parts) for each in listed), None)

    def beyond_report(self, claim: Claim) -> Mapping[str, int]:
        """Return what a claim holds beyond its node's report of the same instance."""
        held = holdings(claim.instance.resources, claim.parts)
        reported = not claim.adds and self.reported_use(self.row_of[claim.node], claim.instance.uuid)
        return Counter(held) - Counter(reported) if reported else held

    def rows_of_host(self, host: str, *, any_case: bool = False) -> list[int]:
        rows = (self.row_of[node] for node in self._nodes_of_host.get(host.lower(), ()))
        return [row for row in rows if any_case or self.records[row].host == host]

    def rows_named(self, name: str) -> list[int]:
        """A host's name stands for all its nodes; otherwise a name is a node's, or a node's UUID."""
        node = self.node_of_uuid.get(name.lower(), name)
        return self.rows_of_host(name) or ([self.row_of[node]] if node in self.row_of else [])

    def host_of(self, member: str) -> str:
        """Return the host that an aggregate's member names. A node's name stands for its host."""
        row = self.row_of.get(member)
        if row is None or self.records[row].host == member or self.rows_of_host(member):
            return member
        return self.records[row].host

    def domains_of(self, host: str, key: str, default_zone: str) -> frozenset[str]:
        """Return the racks, zones or other domains of a host that the aggregate key names."""
        return self.memberships[self.rows_of_host(host)[0]].domains(key, default_zone)

    def rows_in(self, aggregate: Aggregate) -> list[int]:
        return [row for host in set(map(self.host_of, aggregate.hosts)) for row in self.rows_of_host(host)]


def add_amounts(totals: dict[str, int], amounts: Iterable[tuple[str, int]], sign: int = 1) -> dict[str, int]:
    """Add amounts to `totals`, or with a sign of -1 take them away. Names whose total is 0 are dropped."""
    for name, amount in amounts:
        if total := totals.pop(name, 0) + sign * amount:
            totals[name] = total
    return totals


def _inverse(permutation: Rows) -> Rows:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse
