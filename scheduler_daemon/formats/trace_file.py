import csv
import difflib
import io
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.fields import MAX_AMOUNT
from scheduler_daemon.model.text import read_text
from scheduler_daemon.model.trace import Lifetime, Size

MAX_ROWS = 10_000_000

_REQUIRED = ("start", "end", "vcpus", "memory_mb")
_COLUMNS = (*_REQUIRED, "disk_gb")
_MOST_TITLE_LINES = 20
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # as thousands are written, in one land or another


def read_trace_file(path: str | Path, warn: Callable[[str], object] | None = None) -> list[Lifetime]:
    """Return the lifetimes in the file's order. `warn` is told of columns that are left out."""
    text = read_text(path, errors="replace", max_rows=MAX_ROWS)  # only a title or a spare column has letters
    lines = io.StringIO(text)
    number, delimiter, header = _find_header(path, lines)
    for name in filter(None, header):
        near = difflib.get_close_matches(name, {*_COLUMNS} - {*header}, n=1, cutoff=0.7)
        if name in _COLUMNS and header.count(name) > 1:
            raise InvalidInput(f"{path}, line {number}: the column {name} is there twice")
        if name not in _COLUMNS and near:
            raise InvalidInput(f"{path}, line {number}: unknown column {name!r}; did you mean {near[0]}?")
        if name not in _COLUMNS and warn:
            warn(f"{path}: ignoring the column {name!r}")
    rows = _Rows(header, delimiter, text[lines.tell() :])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        trace = list(rows.lifetimes(reader))
    except (ValueError, csv.Error) as error:
        raise InvalidInput(f"{path}, line {number + reader.line_num}: {error}") from None
    if not trace:
        raise InvalidInput(f"{path}: has no rows under its header")
    return trace


def _find_header(path: str | Path, lines: Iterator[str]) -> tuple[int, str, list[str]]:
    nearest: tuple[int, int, list[str]] = (0, 1, [])
    for number, line in zip(range(1, _MOST_TITLE_LINES + 1), lines, strict=False):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            header = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
            if (found := len({*_REQUIRED} & {*header})) == len(_REQUIRED):
                return number, delimiter, header
            nearest = max(nearest, (found, number, header)) if found else nearest
    _, number, header = nearest
    missing = ", ".join(name for name in _REQUIRED if name not in header)
    raise InvalidInput(
        f"{path}, line {number}: expected the header {','.join(_REQUIRED)}; there is no {missing}"
    )


class _Rows:
    def __init__(self, header: list[str], delimiter: str, text: str) -> None:
        self._width = len(header)
        self._index = {name: header.index(name) for name in _COLUMNS if name in header}
        self._sizes: dict[tuple[str, ...], Size] = {}
        # Where commas part the cells, a dot is a decimal point. Elsewhere the file must show which is.
        shown = {
            mark for mark in ".," if re.search(rf"[0-9]\{mark}([0-9]{{1,2}}|[0-9]{{4,}})(?![0-9])", text)
        }
        self._decimal_marks = {"."} if delimiter == "," else shown if len(shown) == 1 else set()

    def lifetimes(self, rows: Iterator[list[str]]) -> Iterator[Lifetime]:
        start_at, end_at, *size_at = self._index.values()
        fewest = 1 + max(self._index[name] for name in _REQUIRED)
        for cells in rows:
            if not "".join(cells).strip():
                continue
            if len(cells) < fewest or "".join(cells[self._width :]).strip():
                raise ValueError(f"has {len(cells)} cells, and the header has {self._width}")
            cells += [""] * (self._width - len(cells))
            start = self._number("start", cells[start_at])
            end = self._number("end", cells[end_at]) if cells[end_at].strip() else math.inf
            if end < start:
                raise ValueError(f"end ({end:g}) is before start ({start:g})")
            if (written := tuple(cells[index] for index in size_at)) not in self._sizes:
                self._sizes[written] = Size(*map(self._amount, _COLUMNS[2:], written))
            yield Lifetime(start, end, self._sizes[written])

    def _amount(self, name: str, cell: str) -> int:
        lowest = int(name in _REQUIRED)
        if _GROUPED.fullmatch(cell.strip()):
            raise ValueError(f"{name}: {cell!r} can be read in two ways; write it with no separator")
        value = self._number(name, cell) if cell.strip() or lowest else 0.0
        if not (value.is_integer() and lowest <= value <= MAX_AMOUNT):
            raise ValueError(f"{name}: expected a whole number from {lowest} to {MAX_AMOUNT}, got {cell!r}")
        return int(value)

    def _number(self, name: str, cell: str) -> float:
        cell = cell.strip()
        if _GROUPED.fullmatch(cell) and cell[-4] not in self._decimal_marks:
            raise ValueError(
                f"{name}: {cell!r} can be read in two ways; write it with no thousands separator"
            )
        plain = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
        if len(cell) > 40 or not _NUMBER.fullmatch(plain):
            raise ValueError(f"{name}: expected a plain number, got {cell[:40]!r}")
        return float(plain)
