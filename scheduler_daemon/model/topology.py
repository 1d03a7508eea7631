import math
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import groupby
from typing import Annotated, ClassVar

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from scheduler_daemon.model.fields import (
    Amount,
    Label,
    Name,
    Positive,
    Ratio,
    Symbol,
    UuidOrEmpty,
    lowercase_uuid,
    require_distinct,
)

MAX_CPU = 8191
SMALL_PAGE_KB = 4  # in an instance's place and in pools' names, it stands for an ordinary page of any size
LARGEST_SMALL_PAGE_KB = 256

CpuSet = Annotated[str, Meta(max_length=50_000, description='CPUs, as in "0-3,8,^2"')]


@lru_cache(maxsize=8192)
def parse_cpus(text: str) -> frozenset[int]:
    included: set[int] = set()
    excluded: set[int] = set()
    for part in filter(None, map(str.strip, text.split(","))):
        match = re.fullmatch(r"(\^?) *([0-9]{1,9})(?: *- *([0-9]{1,9}))?", part)
        if not match or not int(match[2]) <= int(match[3] or match[2]) <= MAX_CPU:
            raise ValueError(f'expected CPUs up to {MAX_CPU}, as in "0-3,8,^2"; got {part[:40]!r}')
        (excluded if match[1] else included).update(range(int(match[2]), int(match[3] or match[2]) + 1))
    return frozenset(included - excluded)


def format_cpus(cpus: Iterable[int]) -> str:
    runs = (
        [cpu for _, cpu in run] for _, run in groupby(enumerate(sorted(cpus)), lambda each: each[1] - each[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


class Inventory(Struct, frozen=True, omit_defaults=True):
    total: Amount
    reserved: Amount = 0
    allocation_ratio: Ratio = 1.0
    min_unit: Positive = 1
    max_unit: Positive | None = None  # None: the total
    step_size: Positive = 1

    bare_field: ClassVar[str] = "total"

    def __post_init__(self) -> None:
        if self.reserved > max(self.total, 0):
            raise ValueError(f"reserved ({self.reserved}) is more than total ({self.total})")

    @property
    def unreserved(self) -> int:
        return self.total - self.reserved

    @property
    def limit(self) -> int:
        """This is the most that instances may hold."""
        return math.floor(self.unreserved * self.allocation_ratio)


class NumaCell(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: Amount
    memory_mb: Amount
    shared_cpus: CpuSet = ""
    dedicated_cpus: CpuSet = ""
    siblings: list[CpuSet] = []  # the threads of each core; a CPU that none lists is a core of its own
    huge_pages: dict[Positive, Amount] = {}  # by size in KiB, taken out of memory_mb
    socket: Amount | None = None
    physnets: list[Name] = []
    tunneled: bool = False
    page_size: Positive = SMALL_PAGE_KB  # of its ordinary pages, in KiB
    reserved_memory_mb: Amount = 0  # of its ordinary pages
    reserved_huge_pages: dict[Positive, Amount] = {}  # of huge_pages
    offline_cpus: CpuSet = ""  # their use still counts, and they are not offered

    def __post_init__(self) -> None:
        parse_cpus(self.shared_cpus), parse_cpus(self.dedicated_cpus), parse_cpus(self.offline_cpus)
        require_distinct(
            "siblings: the CPU", (str(cpu) for core in self.siblings for cpu in parse_cpus(core))
        )
        if not SMALL_PAGE_KB <= self.page_size <= LARGEST_SMALL_PAGE_KB or self.page_size.bit_count() > 1:
            raise ValueError("page_size is that of an ordinary page in KiB, such as 4 or 64")
        if any(size <= self.page_size for size in self.huge_pages):
            raise ValueError("huge_pages: a size is in KiB, such as 2048 or 1048576")
        if sum(size * count for size, count in self.huge_pages.items()) > 1024 * self.memory_mb:
            raise ValueError("huge_pages add up to more than memory_mb")
        for size, count in self.reserved_huge_pages.items():
            if count > (total := self.huge_pages.get(size, 0)):
                raise ValueError(f"reserved_huge_pages has {count} of {size} KiB, but huge_pages has {total}")
        if self.reserved_memory_mb > self.ordinary_mb:
            raise ValueError(f"reserved_memory_mb is more than the {self.ordinary_mb} MB outside huge_pages")

    @property
    def ordinary_mb(self) -> int:
        """This is the memory outside huge pages, with what is reserved of it."""
        return self.memory_mb - sum(size * count // 1024 for size, count in self.huge_pages.items())


class PciPool(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A pool holds devices that are alike. On a node, `count` includes those in use."""

    vendor_id: Name
    product_id: Name
    count: Amount
    dev_type: Label = "type-PCI"
    numa_node: Amount | None = None
    tags: dict[str, str] = {}


class Provider(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A provider is a node's child, such as a GPU, or a pool that an aggregate's hosts share."""

    name: Name
    uuid: UuidOrEmpty = ""  # default: derived from its name and its node's
    parent: Label = ""  # another child's name; default: the node
    inventory: dict[Symbol, Inventory] = {}
    traits: list[Symbol] = []

    def __post_init__(self) -> None:
        force_setattr(self, "uuid", lowercase_uuid(self.uuid))


class CellUse(Struct, frozen=True, kw_only=True, omit_defaults=True):
    cell: Amount
    memory_mb: Amount
    vcpus: Amount = 0  # on the shared CPUs
    pinned_cpus: CpuSet = ""  # with those that its emulator threads or thread isolation keep from others
    page_size: Positive = SMALL_PAGE_KB

    def __post_init__(self) -> None:
        parse_cpus(self.pinned_cpus)


class DeviceUse(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A use of devices must say enough to tell one of its node's pools from the rest."""

    vendor_id: Name
    product_id: Name
    count: Positive = 1
    dev_type: Label | None = None
    numa_node: Amount | None = None
    tags: dict[str, str] = {}


def check_parts(cells: Collection[NumaCell], providers: Collection[Provider]) -> None:
    require_distinct("numa: the cell", (str(cell.id) for cell in cells))
    every_cpu = (parse_cpus(cell.shared_cpus) | parse_cpus(cell.dedicated_cpus) for cell in cells)
    require_distinct("numa: the CPU", (str(cpu) for cpus in every_cpu for cpu in cpus))
    require_distinct("providers: the name", (each.name for each in providers))
    require_distinct("providers: the uuid", (each.uuid for each in providers if each.uuid))
    parents = {each.name: each.parent for each in providers}
    for name, ancestor in parents.items():
        for _ in parents:
            if ancestor not in parents:
                break
            ancestor = parents[ancestor]
        if ancestor:
            raise ValueError(f"providers: the parents of {name!r} do not lead to the node")
