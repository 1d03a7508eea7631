import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.topology import NumaCell, format_cpus, parse_cpus

_KIB_IN = {"": 1, "K": 1, "M": 1024, "G": 1024**2}


class CpuSets(NamedTuple):
    shared: frozenset[int]
    dedicated: frozenset[int]


def configured_cpus(settings: Settings, present: frozenset[int]) -> CpuSets | None:
    """Return the sets that the options name, if any. `present` has the host's CPUs, online or not."""
    options = {
        "[compute] cpu_shared_set": settings.compute.cpu_shared_set,
        "[compute] cpu_dedicated_set": settings.compute.cpu_dedicated_set,
    }
    if settings.general.vcpu_pin_set and not settings.compute.cpu_dedicated_set:
        # As in Nova, cpu_shared_set then only says where emulator threads run.
        options = {"[DEFAULT] vcpu_pin_set": settings.general.vcpu_pin_set, "": ""}
    sets = CpuSets(*(_chosen(option, text, present) for option, text in options.items()))
    if both := sets.shared & sets.dedicated:
        raise InvalidInput(f"[compute] cpu_shared_set and cpu_dedicated_set both hold {format_cpus(both)}")
    return sets if any(sets) else None


def cpus_in(cells: Sequence[NumaCell]) -> CpuSets:
    return CpuSets(
        frozenset(cpu for cell in cells for cpu in parse_cpus(cell.shared_cpus)),
        frozenset(cpu for cell in cells for cpu in parse_cpus(cell.dedicated_cpus)),
    )


def divided(cells: Sequence[NumaCell], sets: CpuSets) -> list[NumaCell]:
    """Return the cells with only the CPUs of these sets, each in its role."""
    owned = ((cell, frozenset[int]().union(*cpus_in([cell]))) for cell in cells)
    return [
        replace(
            cell, shared_cpus=format_cpus(own & sets.shared), dedicated_cpus=format_cpus(own & sets.dedicated)
        )
        for cell, own in owned
    ]


def with_unseen_cpus(
    cells: Sequence[NumaCell], earlier: Sequence[NumaCell], online: frozenset[int]
) -> list[NumaCell]:
    """Put back the CPUs and the siblings that an earlier report had, since offline ones may not show."""
    by_id, seen, restored = {cell.id: cell for cell in earlier}, cpus_in(cells).shared, []
    for cell in cells:
        old = by_id.get(cell.id, cell)
        lost = frozenset[int]().union(*cpus_in([old])) - seen
        dark = [core for core in map(parse_cpus, old.siblings) if not core <= online]
        cores = [*dark, *(core for core in map(parse_cpus, cell.siblings) if all(map(core.isdisjoint, dark)))]
        restored.append(
            replace(
                cell,
                shared_cpus=format_cpus(parse_cpus(cell.shared_cpus) | lost),
                siblings=[format_cpus(core) for core in sorted(cores, key=sorted)],
            )
        )
    return restored


def less_reserved_pages(cells: Sequence[NumaCell], lines: Sequence[str]) -> list[NumaCell]:
    """Take `reserved_huge_pages` out of the cells' pages, and out of their memory."""
    by_id = {cell.id: cell for cell in cells}
    for (number, size_kb), count in dict(map(_reservation, lines)).items():
        if not (cell := by_id.get(number)):
            if cells:
                raise InvalidInput(f"[DEFAULT] reserved_huge_pages: this host has no cell {number}")
            continue
        pages = dict(cell.huge_pages)
        if size_kb in pages:
            count = min(count, pages[size_kb])
            pages[size_kb] -= count
        elif size_kb >= 1024:
            continue  # the cell has no such huge pages; a smaller size is its ordinary page
        huge_mb = -(-sum(size * left for size, left in pages.items()) // 1024)
        by_id[number] = replace(
            cell, huge_pages=pages, memory_mb=max(cell.memory_mb - size_kb * count // 1024, huge_mb)
        )
    return list(by_id.values())


def _reservation(line: str) -> tuple[tuple[int, int], int]:
    parts = {
        key.strip(): value.strip() for key, _, value in (part.partition(":") for part in line.split(","))
    }
    size = re.fullmatch(r"([0-9]{1,9}) ?(?:([KMG])I?B)?", parts.get("size", "").upper())
    if not size or not all(re.fullmatch("[0-9]{1,9}", parts.get(key, "")) for key in ("node", "count")):
        raise InvalidInput(
            f"[DEFAULT] reserved_huge_pages: expected a line like node:0,size:1GB,count:2, got {line[:80]!r}"
        )
    return (int(parts["node"]), int(size[1]) * _KIB_IN[size[2] or ""]), int(parts["count"])


def _chosen(option: str, text: str, present: frozenset[int]) -> frozenset[int]:
    try:
        cpus = parse_cpus(text)
    except ValueError as error:
        raise InvalidInput(f"{option}: {error}") from None
    if text.strip() and not cpus:
        raise InvalidInput(f"{option}: it leaves no CPU")
    if absent := cpus - present:
        raise InvalidInput(
            f"{option}: this host lacks {format_cpus(absent)}; its CPUs are {format_cpus(present)}"
        )
    return cpus
