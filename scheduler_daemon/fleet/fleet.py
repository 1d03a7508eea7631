import copy
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, Self, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.column_cache import Aspect, Column, Mask, read_only
from scheduler_daemon.fleet.pool import Pool
from scheduler_daemon.fleet.table import DISABLED_TRAIT, FleetTable
from scheduler_daemon.model.ledger import INSTANCE_POOL

T = TypeVar("T")

COLUMNS: list[str] = []


class _column(Generic[T]):
    """This read-only column is computed when first read. `Fleet.replace` can put another in its place."""

    def __init__(self, compute: Callable[[T], Column]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        COLUMNS.append(name)

    @overload
    def __get__(self, fleet: None, owner: type) -> Self: ...
    @overload
    def __get__(self, fleet: "Fleet", owner: type) -> Column: ...
    def __get__(self, fleet: Any, owner: type) -> Any:
        if fleet is None:
            return self
        if self._name not in fleet._columns:
            fleet._columns[self._name] = fleet._seal(self._compute(fleet))
        return fleet._columns[self._name]

    def __set__(self, fleet: object, value: object) -> None:
        raise AttributeError(f"{self._name} is read-only; a host manager can use Fleet.replace")


class Fleet:
    """A fleet has read-only NumPy columns with a row for each node, named as Nova's host attributes are.

    It is good for one instance of one request. Used amounts include pending claims and reserved room.
    """

    _seal = staticmethod(read_only)

    def __init__(self, table: FleetTable, ratio_keys: Mapping[str, str] | None = None) -> None:
        self._table = table
        self._ratio_keys = ratio_keys or {}
        self._pools: dict[str, Pool] = {}
        self._columns: dict[str, Column] = {}
        self._replaced: dict[str, Column] = {}
        self._copies: dict[object, Fleet] = {}
        self._is_plain = True  # no plugin can have changed its columns, so what follows from them is cached

    def __len__(self) -> int:
        return len(self._table)

    def replace(self, **columns: ArrayLike) -> Self:
        """Return a view in which these columns differ. No other column follows from them."""
        view = copy.copy(self)
        view._replaced, view._copies, view._is_plain = dict(self._replaced), {}, False
        for name, values in columns.items():
            if name not in COLUMNS:
                raise TypeError(f"Fleet has no column {name!r}")
            column = np.array(values)
            if column.dtype.kind not in ("b" if getattr(self, name).dtype == bool else "iuf"):
                raise TypeError(f"{name} cannot hold values of the type {column.dtype}")
            view._replaced[name] = np.broadcast_to(column, len(self))
        view._columns = self._columns | view._replaced
        return view

    def pool(self, resource_class: str) -> Pool:
        if resource_class not in self._pools:
            self._pools[resource_class] = Pool(
                self._table, resource_class, self._ratio_keys.get(resource_class)
            )
        return self._pools[resource_class]

    def metric(self, name: str) -> Column:
        """Return a metric, with NaN where a node does not report it."""
        return self._table.metric(name)

    def has_trait(self, trait: str) -> Mask:
        return self._table.traits.map(trait, lambda traits: trait in traits)

    def is_host(self, hosts: Iterable[str], *, any_case: bool = False) -> Mask:
        return self.mask_of(
            row for host in hosts for row in self._table.rows_of_host(host, any_case=any_case)
        )

    def is_node(self, nodes: Iterable[str]) -> Mask:
        return self.mask_of(self._table.row_of[node] for node in nodes if node in self._table.row_of)

    def in_cell(self, uuid: str) -> Mask:
        return self._table.cells.map(uuid, lambda cell: cell == uuid)

    def mask_of(self, rows: Iterable[int]) -> Mask:
        mask = np.zeros(len(self), bool)
        mask[list(rows)] = True
        return mask

    def has_metadata(self, key: str, value: str | None = None) -> Mask:
        """Return whether one of a host's aggregates has the key, and if one is given, that value under it."""
        return self.by_aggregates(
            ("has", key, value),
            lambda member: key in member.metadata and (value is None or value in member.metadata[key]),
        )

    def aggregate_number(
        self, key: str, default: float, cast: Callable[[str], float] = float
    ) -> Column | float:
        """Return the smallest number that each host's aggregates give `key`, or else `default`."""
        if key not in self._table.aggregate_keys:
            return default
        numbers = self.by_aggregates((key, cast), lambda member: member.smallest(key, cast), float)
        return np.where(np.isnan(numbers), default, numbers)

    def by_aggregates(
        self, key: Hashable, function: Callable[[Membership], object], dtype: DTypeLike = bool
    ) -> Column:
        """Return `function` of each host's aggregates, cached under `key`, which must hold all it reads."""
        return self._table.memberships.map(key, function, dtype)

    @_column
    def up(self) -> Mask:
        return self._table.column("up") > self._table.column("forced_down")

    @_column
    def disabled(self) -> Mask:
        return self._table.column("disabled") | self.has_trait(DISABLED_TRAIT)

    @_column
    def total_usable_ram_mb(self) -> Column:
        return self.pool("MEMORY_MB").total

    @_column
    def free_ram_mb(self) -> Column:
        memory = Pool(self._table, "MEMORY_MB")
        return self._table.cache.column("free_ram_mb", lambda at: memory.unreserved[at] - memory.used[at])

    @_column
    def ram_allocation_ratio(self) -> Column:
        return self.pool("MEMORY_MB").ratio

    @_column
    def total_usable_disk_gb(self) -> Column:
        return self.pool("DISK_GB").total

    @_column
    def free_disk_mb(self) -> Column:
        disk = Pool(self._table, "DISK_GB")
        least = self._table.column("disk_available_least")
        return self._table.cache.column(
            "free_disk_mb",
            lambda at: (
                1024 * (np.minimum(disk.unreserved[at] - disk.reported[at], least[at]) - disk.pending[at])
            ),
        )

    @_column
    def disk_mb_used(self) -> Column:
        disk = self.pool("DISK_GB")
        return np.asarray(1024 * (disk.reserved + disk.used))

    @_column
    def disk_allocation_ratio(self) -> Column:
        return self.pool("DISK_GB").ratio

    @_column
    def vcpus_total(self) -> Column:
        return self.pool("VCPU").total

    @_column
    def vcpus_used(self) -> Column:
        return self.pool("VCPU").reserved + self.pool("VCPU").used

    @_column
    def cpu_allocation_ratio(self) -> Column:
        return self.pool("VCPU").ratio

    @_column
    def num_instances(self) -> Column:
        table = self._table
        return np.asarray(
            table.reported(INSTANCE_POOL) + table.column("claims") + table.withheld(INSTANCE_POOL)
        )

    @_column
    def num_io_ops(self) -> Column:
        column = self._table.column
        return self._table.cache.column("io ops", lambda at: column("num_io_ops")[at] + column("claims")[at])

    @_column
    def failed_builds(self) -> Column:
        return self._table.column("failed_builds")

    @_column
    def hypervisor_version(self) -> Column:
        return self._table.column("hypervisor_version")

    @_column
    def free_pci_devices(self) -> Column:
        return self._table.free_pci_devices()


def table_of(fleet: Fleet) -> FleetTable:
    return fleet._table


def free_vcpus(fleet: Fleet) -> Column:
    if not fleet._is_plain:
        return np.asarray(fleet.vcpus_total * fleet.cpu_allocation_ratio - fleet.vcpus_used)
    cpus = fleet.pool("VCPU")
    return fleet._table.cache.column(
        ("free_vcpus", fleet._ratio_keys.get("VCPU")),
        lambda at: cpus.total[at] * cpus.ratio[at] - (cpus.reserved[at] + cpus.used[at]),
    )


def in_service(fleet: Fleet) -> Mask:
    """Return the nodes that are up, and disabled by neither a flag nor a trait."""
    if not fleet._is_plain:
        return fleet.up > fleet.disabled
    return fleet._table.cache.column("in service", lambda at: fleet.up[at] > fleet.disabled[at], Aspect.FACTS)


def any_in(fleet: Fleet, name: str) -> bool:
    """Return whether a column has any value but 0, without reading one that has never had any."""
    column, cache = getattr(fleet, name), fleet._table.cache
    if fleet._is_plain and not cache.get(
        ("ever", name), Aspect.USE, lambda ever, at: ever or column[at].any()
    ):
        return False
    return bool(column.any())


def ratio_keys_of(fleet: Fleet) -> list[tuple[str, str]]:
    return sorted(fleet._ratio_keys.items())
