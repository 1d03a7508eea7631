"""A domain's place among the host's cells is None where libvirt does not tell."""

from collections import Counter

from scheduler_daemon.agent.cpus import CpuSets
from scheduler_daemon.agent.domain_xml import Domain, GuestCell
from scheduler_daemon.model.layout import CellLayout, Layout
from scheduler_daemon.model.topology import SMALL_PAGE_KB, CellUse, format_cpus

_USUAL_HUGE_PAGE_KB = 2048


def held_cpus(domain: Domain, sets: CpuSets) -> frozenset[int]:
    return sets.held_by([*domain.pins, *domain.helper_pins])


def cell_uses(
    domain: Domain, layout: Layout, sets: CpuSets, pinned_by_all: frozenset[int]
) -> list[CellUse] | None:
    if not layout.cells:
        return []
    if domain.cells is None:
        return None
    memory: Counter[tuple[int, int]] = Counter()  # by host cell and page size
    vcpus: Counter[int] = Counter()
    for guest in domain.cells:
        pins = [pin for vcpu, pin in enumerate(domain.pins) if vcpu in guest.vcpus]
        if not (homes := _memory_cells(guest, layout, sets.held_by(pins))):
            if guest.page_size not in (SMALL_PAGE_KB, layout.cells[0].page_size):
                return None
            continue
        for index, cell in enumerate(homes):
            size = cell.stored_size(_page_size(cell, guest))
            memory[cell.id, size] += _share(guest.memory_mb, index, len(homes))
        for index, pin in enumerate(pin for pin in pins if not sets.held_by([pin])):
            able = [cell for cell in layout.cells if cell.shared_cpus & (pin or cell.shared_cpus)]
            cells = [cell for cell in homes if cell in able] or able or homes
            vcpus[cells[index % len(cells)].id] += 1
    held = held_cpus(domain, sets)
    if sets.is_one_set:
        held |= _idled_siblings(held, layout, pinned_by_all)
    uses = []
    for cell in layout.cells:
        pinned = format_cpus(held & cell.dedicated_cpus)
        sizes = sorted(size for home, size in memory if home == cell.id)
        for size in sizes or ([SMALL_PAGE_KB] if pinned or vcpus[cell.id] else []):
            uses.append(
                CellUse(
                    cell=cell.id,
                    memory_mb=memory[cell.id, size],
                    vcpus=vcpus.pop(cell.id, 0),
                    pinned_cpus=pinned,
                    page_size=size,
                )
            )
            pinned = ""
    return uses


def _memory_cells(guest: GuestCell, layout: Layout, held: frozenset[int]) -> list[CellLayout]:
    """Return the cells that it is bound to, or else those of its CPUs, or else those with its huge pages."""
    able = [cell for cell in layout.cells if cell.pages_mb.get(_page_size(cell, guest))]
    if bound := [cell for cell in layout.cells if cell.id in guest.host_cells]:
        return [cell for cell in bound if cell in able] or bound
    if near := [cell for cell in layout.cells if cell.dedicated_cpus & held]:
        return [cell for cell in near if cell in able] or able or near
    return [cell for cell in able if _page_size(cell, guest) != cell.page_size]


def _idled_siblings(held: frozenset[int], layout: Layout, pinned_by_all: frozenset[int]) -> frozenset[int]:
    """A domain does not show the thread policy `isolate`, so one that is alone on each core may have it."""
    cores = [core for cell in layout.cells for core in cell.cores if core & held]
    is_alone = all(len(core & pinned_by_all) == 1 for core in cores)
    return held.union(*cores) - held if is_alone else frozenset()


def _page_size(cell: CellLayout, guest: GuestCell) -> int:
    if guest.page_size == SMALL_PAGE_KB:
        return cell.page_size
    return guest.page_size or min(cell.huge_sizes, default=_USUAL_HUGE_PAGE_KB)


def _share(amount: int, index: int, ways: int) -> int:
    return amount // ways + (index < amount % ways)
