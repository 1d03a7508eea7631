from collections.abc import Mapping
from functools import lru_cache
from itertools import compress
from operator import not_
from weakref import WeakKeyDictionary

from scheduler_daemon.fit.guest_cells import ANY_PAGES, LARGE_PAGES, SMALL_PAGES, GuestCell
from scheduler_daemon.model.fields import MAX_AMOUNT
from scheduler_daemon.model.layout import CellLayout, Layout, cell_pool, cpu_pool, pages_pool
from scheduler_daemon.model.topology import CellUse, format_cpus

_format_cpus = lru_cache(maxsize=4096)(format_cpus)


class HostCell:
    """This holds a cell's layout with its pools' names, which are too slow to spell for each request."""

    def __init__(self, cell: CellLayout) -> None:
        self.id = cell.id
        self.layout = cell
        self.memory_mb = cell.memory_mb
        self.shared = len(cell.shared_cpus - cell.offline_cpus)
        self.dedicated = len(cell.dedicated_cpus - cell.offline_cpus)
        self.memory_pool = cell_pool(cell.id, "memory")
        self.vcpus_pool = cell_pool(cell.id, "vcpus")
        self.pcpus_pool = cell_pool(cell.id, "pcpus")
        self._pages = {
            size: (pages_pool(cell.id, cell.stored_size(size)), mb) for size, mb in cell.pages_mb.items()
        }
        falling = sorted(cell.pages_mb, reverse=True)
        self._sizes = {size: [size] for size in falling}
        self._sizes |= {SMALL_PAGES: falling[-1:], LARGE_PAGES: falling[:-1], ANY_PAGES: falling}
        self._cores = [sorted(online) for core in cell.cores if (online := core - cell.offline_cpus)]
        self._cpu_pools = {cpu: cpu_pool(cpu) for core in self._cores for cpu in core}
        self._threads = cell.threads
        # With threads, only a host that has one set of CPUs for both uses will idle a pinned CPU's siblings.
        self._can_isolate = self._threads == 1 or cell.shared_cpus == cell.dedicated_cpus

    def page_size_for(self, wanted: int, memory_mb: int, used: Mapping[str, int]) -> int | None:
        for size in self._sizes.get(wanted, ()):
            pool, total_mb = self._pages[size]
            if used.get(pool, 0) + memory_mb <= total_mb and not memory_mb * 1024 % size:
                return size
        return None

    def has_room(self, guest: GuestCell, used: Mapping[str, int], cpu_ratio: float, ram_ratio: float) -> bool:
        policy = guest.cpu_policy
        if not guest.page_size:
            pool, total_mb = self._pages[self.layout.page_size]
            if guest.memory_mb + (0 if policy == "shared" else used.get(pool, 0)) > total_mb:
                return False
        if policy != "dedicated" and (
            guest.shared > self.shared
            or used.get(self.vcpus_pool, 0) + guest.shared > self.shared * cpu_ratio
            or used.get(self.memory_pool, 0) + guest.memory_mb > self.memory_mb * ram_ratio
        ):
            return False
        if policy == "shared":
            return True
        needed = guest.pinned + guest.emulator
        if needed and used.get(self.pcpus_pool, 0) + needed > self.dedicated:
            return False
        if guest.thread_policy == "prefer" and guest.pinned:
            return self.dedicated - len([*filter(None, map(used.get, self._cpu_pools.values()))]) >= needed
        return self._pin(guest, used) is not None

    def take(
        self,
        guest: GuestCell,
        page_size: int | None,
        used: Mapping[str, int],
        ratios: tuple[float, float],
        limits: dict[str, int],
    ) -> CellUse:
        """Place a guest that has room, and add to `limits` each pool that it takes from."""
        cpu_ratio, ram_ratio = ratios
        size = page_size or self.layout.page_size
        if guest.memory_mb:
            pool, total_mb = self._pages[size]
            # Of the cell's memory and its pages, one may have no bound but that which the other sets.
            oversubscribed_mb = int(self.memory_mb * ram_ratio)
            limits[self.memory_pool] = MAX_AMOUNT if guest.cpu_policy == "dedicated" else oversubscribed_mb
            limits[pool] = total_mb if page_size or guest.cpu_policy != "shared" else oversubscribed_mb
        if guest.shared:
            limits[self.vcpus_pool] = int(self.shared * cpu_ratio)
        pinned = (self._pin(guest, used) or []) if guest.pinned else []
        if pinned:
            limits[self.pcpus_pool] = self.dedicated
            for cpu in pinned:
                limits[self._cpu_pools[cpu]] = 1
        return CellUse(
            cell=self.id,
            memory_mb=guest.memory_mb,
            vcpus=guest.shared,
            pinned_cpus=_format_cpus(tuple(pinned)),
            page_size=self.layout.stored_size(size),
        )

    def _pin(self, guest: GuestCell, used: Mapping[str, int]) -> list[int] | None:
        """Return the CPUs to hold, with the emulator's and any idled siblings."""
        if not guest.pinned and (guest.emulator or guest.thread_policy == "isolate"):
            return None  # a host refuses these in a cell that pins no vCPU
        free = set(compress(self._cpu_pools, map(not_, map(used.get, self._cpu_pools.values()))))
        if guest.thread_policy == "isolate":
            cpus = self._whole_cores(guest, free)
        else:
            cpus = self._packed_threads(guest, free)
        return None if cpus and used.get(self.pcpus_pool, 0) + len(cpus) > self.dedicated else cpus

    def _whole_cores(self, guest: GuestCell, free: set[int]) -> list[int] | None:
        if not self._can_isolate:
            return None
        idle = [core for core in self._cores if free.issuperset(core)]
        cores = [core for core in idle if len(core) == self._threads][: guest.pinned]
        if len(cores) < guest.pinned or len(idle) < guest.pinned + guest.emulator:
            return None
        if guest.emulator:
            cores.append(next(core for core in idle if core not in cores))
        return [cpu for core in cores for cpu in core]

    def _packed_threads(self, guest: GuestCell, free: set[int]) -> list[int] | None:
        """Return as many threads of each core as can be, and equally many of each."""
        if len(free) < guest.pinned + guest.emulator:
            return None
        for threads in range(self._threads, 1 if guest.thread_policy == "require" else 0, -1):
            if cpus := self._threads_of_cores(threads, guest.pinned, free):
                break
        else:
            if guest.thread_policy == "require":
                return None
            cpus = [cpu for cpu in self._cpu_pools if cpu in free]
        del cpus[guest.pinned :]
        if guest.emulator:
            free.difference_update(cpus)
            cpus.append(next(filter(free.__contains__, self._cpu_pools)))
        return cpus

    def _threads_of_cores(self, threads: int, needed: int, free: set[int]) -> list[int] | None:
        cpus: list[int] = []
        for core in self._cores:
            if not free.isdisjoint(core) and len(idle := [*filter(free.__contains__, core)]) >= threads:
                cpus += idle[:threads]
                if len(cpus) >= needed:
                    return cpus
        return None


_KNOWN: WeakKeyDictionary[Layout, list[HostCell]] = WeakKeyDictionary()


def host_cells(layout: Layout) -> list[HostCell]:
    if (cells := _KNOWN.get(layout)) is None:
        cells = _KNOWN[layout] = [HostCell(cell) for cell in layout.cells]
    return cells
