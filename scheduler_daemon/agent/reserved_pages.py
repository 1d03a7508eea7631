import re
from collections.abc import Sequence

from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.pages import with_reserved_pages
from scheduler_daemon.model.topology import NumaCell

_KIB_IN = {"": 1, "K": 1, "M": 1024, "G": 1024**2}


def reserve_pages(cells: Sequence[NumaCell], lines: Sequence[str]) -> list[NumaCell]:
    """Apply the lines of the option `reserved_huge_pages`, which may also name ordinary pages."""
    by_id = {cell.id: cell for cell in cells}
    for (number, size_kb), count in dict(map(_reservation, lines)).items():
        if cell := by_id.get(number):
            by_id[number] = with_reserved_pages(cell, {size_kb: count})
        elif cells:
            raise InvalidInput(f"[DEFAULT] reserved_huge_pages: this host has no NUMA cell {number}")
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
