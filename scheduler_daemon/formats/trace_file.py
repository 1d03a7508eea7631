import csv
import difflib
import io
import math
import re
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from itertools import pairwise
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
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
# As MySQL, PostgreSQL and pandas export a missing value, and a time that never comes.
_NULLS = {"", "null", "\\n", "none", "nat"}
_NEVER = {*_NULLS, "infinity", "0000-00-00", "0000-00-00 00:00:00"}
_SUMMARY = re.compile(
    r"\W*((grand |sub[- ]?)?totals?|sum|summe|gesamt|average|avg|mean|median|count|min(imum)?|max(imum)?)"
    r"(\W*|[ :(].*)",
    re.IGNORECASE,
)
_ALSO_A_NAME = re.compile(r"\W*(count|min|max)\b.*|.*\w\s+\w.*", re.IGNORECASE)  # of an instance or its owner
_TABLE_FRAME = re.compile(r"[-+=\s]*|\([0-9]+ rows?\)|[0-9]+ rows? in set.*")  # as psql and mysql draw it


def read_trace_file(path: str | Path, warn: Callable[[str], object] | None = None) -> list[Lifetime]:
    """Return the lifetimes in the file's order. `warn` is told of columns and rows that are left out."""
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
        trace = rows.lifetimes((number + reader.line_num, cells) for cells in reader)
    except (ValueError, csv.Error) as error:
        raise InvalidInput(f"{path}, line {number + reader.line_num}: {error}") from None
    if rows.summaries and warn:
        first, *others = sorted(rows.summaries)
        more = f", and {len(others)} more" if others else ""
        warn(f"{path}, line {first}: ignoring a row that sums up the others{more}")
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
        self._spare = [index for index, name in enumerate(header) if name not in _COLUMNS]
        self._fewest = 1 + max(self._index[name] for name in _REQUIRED)
        self._sizes: dict[tuple[str, ...], Size] = {}
        self._kind_of_time = ""
        self.summaries: list[int] = []  # their lines
        # Where commas part the cells, a dot is a decimal point. Elsewhere the file must show which is.
        shown = {
            mark for mark in ".," if re.search(rf"[0-9]\{mark}([0-9]{{1,2}}|[0-9]{{4,}})(?![0-9])", text)
        }
        self._decimal_marks = {"."} if delimiter == "," else shown if len(shown) == 1 else set()

    def lifetimes(self, rows: Iterator[tuple[int, list[str]]]) -> list[Lifetime]:
        trace: list[Lifetime] = []
        labelled: dict[int, int] = {}  # by place in `trace`, the line of a row with a word such as Total
        names: set[int] = set()  # those places where the word is as likely to be a name
        for line, cells in rows:
            if _TABLE_FRAME.fullmatch("".join(cells)):
                continue
            try:
                trace.append(self._lifetime(cells))
            except ValueError:
                if not self._is_bare_summary(cells, trace):
                    raise
                self.summaries.append(line)
                continue
            if words := [cells[index] for index in self._spare if _SUMMARY.fullmatch(cells[index])]:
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
        if words := list(filter(_SUMMARY.fullmatch, cells)):
            is_sized = all(re.fullmatch("[-0-9.,]*", written.get(name, "")) for name in _COLUMNS[2:])
            is_named = all(map(_ALSO_A_NAME.fullmatch, words))
            return (is_sized and not is_named) or not (_NUMBER.fullmatch(start) or _DATE.match(start))
        return (
            len(above) > 1
            and not start
            and written.get("vcpus") == str(sum(each.size.vcpus for each in above))
        )

    def _lifetime(self, cells: list[str]) -> Lifetime:
        start_at, end_at, *size_at = self._index.values()
        if len(cells) < self._fewest or "".join(cells[self._width :]).strip():
            raise ValueError(f"has {len(cells)} cells, and the header has {self._width}")
        cells += [""] * (self._width - len(cells))
        if (written := tuple(cells[index] for index in size_at)) not in self._sizes:
            self._sizes[written] = Size(*map(self._amount, _COLUMNS[2:], written))
        first, last = cells[start_at].strip(), cells[end_at].strip()
        start = self._time("start", first)
        end = math.inf if last.lower() in _NEVER else self._time("end", last)
        if end < start:
            raise ValueError(f"end ({last}) is before start ({first})")
        return Lifetime(start, end, self._sizes[written])

    def _time(self, name: str, cell: str) -> float:
        if not _DATE.match(cell):
            kind = "a number of seconds"
            seconds = self._number(name, cell, "a plain number of seconds or a date such as 2026-01-31 14:00")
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
        if _GROUPED.fullmatch(cell.strip()):
            raise ValueError(f"{name}: {cell!r} can be read in two ways; write it with no separator")
        value = self._number(name, cell) if lowest or cell.strip().lower() not in _NULLS else 0.0
        if not (value.is_integer() and lowest <= value <= MAX_AMOUNT):
            raise ValueError(f"{name}: expected a whole number from {lowest} to {MAX_AMOUNT}, got {cell!r}")
        return int(value)

    def _number(self, name: str, cell: str, expected: str = "a plain number") -> float:
        cell = cell.strip()
        if _GROUPED.fullmatch(cell) and cell[-4] not in self._decimal_marks:
            raise ValueError(
                f"{name}: {cell!r} can be read in two ways; write it with no thousands separator"
            )
        plain = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
        if len(cell) > 40 or not _NUMBER.fullmatch(plain):
            raise ValueError(f"{name}: expected {expected}, got {cell[:40]!r}")
        return float(plain)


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
