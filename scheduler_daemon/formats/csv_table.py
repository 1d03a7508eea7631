"""Read a table as spreadsheets and databases export it: under a title, with any separator, in any case."""

import csv
import difflib
import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import os_resource_classes

from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.text import first_few

NULLS = {"", "null", "\\n", "none", "nat"}  # as MySQL, PostgreSQL and pandas export a missing value
NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # as thousands are written, in one land or another
SUMMARY = re.compile(
    r"\W*((grand |sub[- ]?)?totals?|sum|summe|gesamt|average|avg|mean|median|count|min(imum)?|max(imum)?)"
    r"(\W*|[ :(].*)",
    re.IGNORECASE,
)
_MOST_TITLE_LINES = 20
_DECIMALS = re.compile(r"[0-9]([.,])([0-9]{1,2}|[0-9]{4,})(?![0-9.,])")
_TABLE_FRAME = re.compile(r"[-+=\s]*|\([0-9]+ rows?\)|[0-9]+ rows? in set.*")  # as psql and mysql draw it


def column_name(heading: str) -> str:
    """A resource class keeps its capitals, with or without an extra spec's `resources:` before it."""
    name = re.sub(r"[\s-]+", "_", heading.strip().lower())
    resource_class = name.removeprefix("resources:").upper()
    is_class = resource_class in os_resource_classes.STANDARDS or re.fullmatch(
        "CUSTOM_[A-Z0-9_]{1,248}", resource_class
    )
    if resource_class in ("VCPU", "MEMORY_MB", "DISK_GB") or not is_class:
        return name
    return resource_class


class CsvTable:
    """`name_of` turns a heading into a column's name."""

    def __init__(
        self,
        path: str | Path,
        text: str,
        required: Sequence[str],
        name_of: Callable[[str], str] = column_name,
    ) -> None:
        self.path, self._lines = path, io.StringIO(text)
        self._header_line, delimiter, self.headings = self._find_header(required, name_of)
        self.header = list(map(name_of, self.headings))  # the columns' names
        self.line = self._header_line  # of the row that was read last
        self._body, self._delimiter = text[self._lines.tell() :], delimiter
        self._reader = csv.reader(self._lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        self.numeric: Collection[int] = ()  # the columns that hold numbers

    @cached_property
    def shown_decimal_mark(self) -> str | None:
        """This is the mark that the file's numbers show to be its decimal point, if they show just one."""
        rows = csv.reader(io.StringIO(self._body), delimiter=self._delimiter, skipinitialspace=True)
        cells = {cells[at] for cells in rows for at in self.numeric if at < len(cells)}
        shown = {found[1] for cell in cells if (found := _DECIMALS.search(cell))}
        return shown.pop() if len(shown) == 1 else None

    def index_of(
        self, known: Collection[str], warn: Callable[[str], object] | None, harmless: Collection[str] = ()
    ) -> dict[str, int]:
        """Return where these columns are. Others are ignored, unless they misspell one that matters."""
        for name in filter(None, self.header):
            near = difflib.get_close_matches(name, {*known} - {*self.header}, n=1, cutoff=0.7)
            if name in known and self.header.count(name) > 1:
                raise self.error(f"the column {name} is there twice")
            if name not in known and near and near[0] not in harmless:
                raise self.error(f"unknown column {name!r}; did you mean {near[0]}?")
            if name not in known and warn:
                warn(
                    f"{self.path}: ignoring the column {name!r}"
                    + (f"; did you mean {near[0]}?" if near else "")
                )
        return {name: self.header.index(name) for name in known if name in self.header}

    def resource_classes(self) -> list[str]:
        """Return the columns that are named after a class other than vCPUs, memory and disk."""
        for name in (each for each in self.header if each.startswith("resources:")):
            raise self.error(f"the column {name!r} names no further standard or CUSTOM_ resource class")
        return sorted(filter(str.isupper, self.header))

    def rows(self) -> Iterator[list[str]]:
        for cells in self._reader:
            self.line = self._header_line + self._reader.line_num
            if not _TABLE_FRAME.fullmatch("".join(cells)):
                yield cells

    def padded(self, cells: list[str], fewest: int) -> list[str]:
        """Return a row with a cell for each column, or raise ValueError."""
        width = len(self.header)
        if len(cells) < fewest or "".join(cells[width:]).strip():
            raise ValueError(f"has {len(cells)} cells, and the header has {width}")
        return cells + [""] * (width - len(cells))

    def number(self, name: str, cell: str, expected: str = "a plain number") -> float:
        cell = cell.strip()
        # Where commas part the cells, a dot is a decimal point. Elsewhere the file must show which is.
        if GROUPED.fullmatch(cell) and cell[-4] != (
            "." if self._delimiter == "," else self.shown_decimal_mark
        ):
            raise ValueError(
                f"{name}: {cell!r} can be read in two ways; write it with no thousands separator"
            )
        plain = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
        if len(cell) > 40 or not NUMBER.fullmatch(plain):
            raise ValueError(f"{name}: expected {expected}, got {cell[:40]!r}")
        return float(plain)

    def error(self, problem: object) -> InvalidInput:
        return InvalidInput(f"{self.path}, line {self.line}: {problem}")

    @contextmanager
    def naming_the_line(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, csv.Error) as error:
            self.line = self._header_line + self._reader.line_num
            raise self.error(error) from None

    def _find_header(
        self, required: Sequence[str], name_of: Callable[[str], str]
    ) -> tuple[int, str, list[str]]:
        nearest: tuple[int, int, list[str]] = (0, 1, [])
        for number, line in zip(range(1, _MOST_TITLE_LINES + 1), self._lines, strict=False):
            for delimiter in ",;\t|":
                cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
                header = list(map(name_of, cells))
                if (found := len({*required} & {*header})) == len(required):
                    return number, delimiter, cells
                nearest = max(nearest, (found, number, header)) if found else nearest
        _, self.line, header = nearest
        missing = ", ".join(name for name in required if name not in header)
        among = f" among {first_few([*filter(None, header)])}" if any(header) else ""
        raise self.error(f"expected the header {','.join(required)}; there is no {missing}{among}")
