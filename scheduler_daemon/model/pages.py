"""libvirt and Nova describe a cell's memory as counts of pages by size in KiB, the ordinary size included."""

from collections.abc import Mapping

from msgspec.structs import replace

from scheduler_daemon.model.topology import LARGEST_SMALL_PAGE_KB, NumaCell


def with_pages(cell: NumaCell, counts: Mapping[int, int]) -> NumaCell:
    """Take the smallest size for the ordinary page. Memory that is in no page counts as reserved."""
    huge = dict(counts)
    if not huge or (size := min(huge)) > LARGEST_SMALL_PAGE_KB:
        return replace(cell, huge_pages=huge)
    paged_mb = size * huge.pop(size) // 1024
    cell = replace(cell, page_size=size, huge_pages=huge)
    return replace(cell, reserved_memory_mb=max(cell.ordinary_mb - paged_mb, 0))


def with_reserved_pages(cell: NumaCell, counts: Mapping[int, int]) -> NumaCell:
    """Reserve these pages too, or as many of them as the cell has."""
    huge, ordinary_mb = dict(cell.reserved_huge_pages), cell.reserved_memory_mb
    for size, count in counts.items():
        if count and size in cell.huge_pages:
            huge[size] = min(huge.get(size, 0) + count, cell.huge_pages[size])
        elif size <= LARGEST_SMALL_PAGE_KB:
            ordinary_mb += -(-size * count // 1024)
    return replace(cell, reserved_huge_pages=huge, reserved_memory_mb=min(ordinary_mb, cell.ordinary_mb))
