import math
import re
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

from scheduler_daemon.formats.csv_table import GROUPED, NULLS, NUMBER, SUMMARY, CsvTable
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.fields import MAX_AMOUNT
from scheduler_daemon.model.text import read_text
from scheduler_daemon.model.trace import Lifetime, Size

MAX_ROWS = 10_000_000

_REQUIRED = ("start", "end", "vcpus", "memory_mb")
_COLUMNS = (*_REQUIRED, "disk_gb")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_NEVER = {*NULLS, "infinity", "0000-00-00", "0000-00-00 00:00:00"}  # times that never come
_ALSO_A_NAME = re.compile(r"\W*(count|min|max)\b.*|.*\w\s+\w.*", re.IGNORECASE)  # of an instance or its owner


def read_trace_file(path: str | Path, warn: Callable[[str], object] | None = None) -> list[Lifetime]:
    """Return the lifetimes in the file's order. `warn` is told of columns and rows that are left out."""
    text = read_text(path, errors="replace", max_rows=MAX_ROWS)  # only a title or a spare column has letters
    table = CsvTable(path, text, _REQUIRED)
    rows = _Rows(table, warn)
    with table.naming_the_line():
        trace = rows.lifetimes()
    if rows.summaries and warn:
        first, *others = sorted(rows.summaries)
        more = f", and {len(others)} more" if others else ""
        warn(f"{path}, line {first}: ignoring a row that sums up the others{more}")
    if not trace:
        raise InvalidInput(f"{path}: has no rows under its header")
    return trace


class _Rows:
    def __init__(self, table: CsvTable, warn: Callable[[str], object] | None) -> None:
        self._table, self._classes = table, table.resource_classes()
        self._index = table.index_of([*_COLUMNS, *self._classes], warn)
        table.numeric = self._index.values()
        self._spare = [index for index, name in enumerate(table.header) if name not in self._index]
        self._fewest = 1 + max(self._index[name] for name in _REQUIRED)
        self._sizes: dict[tuple[str, ...], Size] = {}
        self._kind_of_time = ""
        self.summaries: list[int] = []  # their lines

    def lifetimes(self) -> list[Lifetime]:
        trace: list[Lifetime] = []
        labelled: dict[int, int] = {}  # by place in `trace`, the line of a row with a word such as Total
        names: set[int] = set()  # those places where the word is as likely to be a name
        for written in self._table.rows():
            line = self._table.line
            try:
                trace.append(self._lifetime(cells := self._table.padded(written, self._fewest)))
            except ValueError:
                if not self._is_bare_summary(written, trace):
                    raise
                self.summaries.append(line)
                continue
            if words := [cells[index] for index in self._spare if SUMMARY.fullmatch(cells[index])]:
                labelled[len(trace) - 1] = line
                if all(map(_ALSO_A_NAME.fullmatch, words)):
                    names.add(len(trace) - 1)
        summaries = _summaries_among(labelled, names, trace)
        self.summaries += [labelled[place] for place in summaries]
        return [each for place, each in enumerate(trace) if place not in summaries]

    def _is_bare_summary(self, cells: list[str], above: list[Lifetime]) -> bool:
        """Return whether a row that is no instance has a word such as Total, or the sums and no start."""
        written = {name: cells[index].strip() for name, index in self._index.items() if index < len(cells)}
        start = written.get("start", "")
        if words := list(filter(SUMMARY.fullmatch, cells)):
            is_sized = all(re.fullmatch("[-0-9.,]*", written.get(name, "")) for name in _COLUMNS[2:])
            is_named = all(map(_ALSO_A_NAME.fullmatch, words))
            return (is_sized and not is_named) or not (NUMBER.fullmatch(start) or _DATE.match(start))
        return (
            len(above) > 1
            and not start
            and written.get("vcpus") == str(sum(each.size.vcpus for each in above))
        )

    def _lifetime(self, cells: list[str]) -> Lifetime:
        start_at, end_at, *size_at = self._index.values()
        if (written := tuple(cells[index] for index in size_at)) not in self._sizes:
            self._sizes[written] = self._size(cells)
        first, last = cells[start_at].strip(), cells[end_at].strip()
        start = self._time("start", first)
        end = math.inf if last.lower() in _NEVER else self._time("end", last)
        if end < start:
            raise ValueError(f"end ({last}) is before start ({first})")
        return Lifetime(start, end, self._sizes[written])

    def _size(self, cells: list[str]) -> Size:
        common = (
            self._amount(name, cells[self._index[name]] if name in self._index else "")
            for name in _COLUMNS[2:]
        )
        vcpus, memory_mb, disk_gb = common
        others = ((name, self._amount(name, cells[self._index[name]])) for name in self._classes)
        return Size(vcpus, memory_mb, disk_gb, tuple(each for each in others if each[1]))

    def _time(self, name: str, cell: str) -> float:
        if not _DATE.match(cell):
            kind = "a number of seconds"
            seconds = self._table.number(
                name, cell, "a plain number of seconds or a date such as 2026-01-31 14:00"
            )
        else:
            try:
                moment = datetime.fromisoformat(re.sub(r"\s*(UTC|z)$", "Z", cell))
            except ValueError:
                raise ValueError(f"{name}: {cell[:40]!r} is no date in ISO 8601's form") from None
            kind = "a date with a time zone" if moment.tzinfo else "a date with no time zone"
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        self._kind_of_time = self._kind_of_time or kind
        if kind != self._kind_of_time:
            raise ValueError(f"{name}: {cell!r} is {kind}, but the first start is {self._kind_of_time}")
        return seconds

    def _amount(self, name: str, cell: str) -> int:
        lowest = int(name in _REQUIRED)
        if GROUPED.fullmatch(cell.strip()):
            raise ValueError(f"{name}: {cell!r} can be read in two ways; write it with no separator")
        value = self._table.number(name, cell) if lowest or cell.strip().lower() not in NULLS else 0.0
        if not (value.is_integer() and lowest <= value <= MAX_AMOUNT):
            raise ValueError(f"{name}: expected a whole number from {lowest} to {MAX_AMOUNT}, got {cell!r}")
        return int(value)


def _summaries_among(labelled: Collection[int], names: set[int], trace: list[Lifetime]) -> set[int]:
    """Return the labelled rows that sum up the others. An instance's owner may be "max" or "total" too."""
    plain = [0 if place in labelled else each.size.vcpus for place, each in enumerate(trace)]
    if not labelled or not any(plain):
        return set()
    last = max(place for place, vcpus in enumerate(plain) if vcpus)
    total = sum(plain)
    footer = min((place for place in labelled if place > last and place not in names), default=len(trace))
    if all(
        place >= footer or trace[place].size.vcpus in (total, sum(plain[above:place]))
        for above, place in pairwise([0, *labelled])
    ):
        return set(labelled)  # each closes the table, or adds up all of it or its own part
    *others, final = (each.size.vcpus for each in trace)
    return {len(others)} if len(others) in labelled and final == sum(others) else set()
