"""Read one CSV export of hosts or of instances into rows of names and amounts."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from scheduler_daemon.formats.csv_table import GROUPED, NULLS, SUMMARY, CsvTable, column_name
from scheduler_daemon.formats.fleet_file import MAX_NODES
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.fields import MAX_AMOUNT, MAX_NAME
from scheduler_daemon.model.text import read_text

_CLASSES = {"vcpus": "VCPU", "memory_mb": "MEMORY_MB", "disk_gb": "DISK_GB"}
_OWN_UNIT = {"memory_mb": "m", "disk_gb": "g"}
_BYTES = {"b": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40, "p": 2**50}
_UNIT = r"(?P<unit>[kmgtp])(?:i?b)?|(?P<bytes>b|bytes)"
_SIZE = re.compile(rf"(?P<number>.*?[0-9.,])\s*(?:{_UNIT})", re.IGNORECASE)
_HEADING_WITH_UNIT = re.compile(rf"(?P<name>.*?)[_\W]+(?:in_)?(?:{_UNIT})\W*")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?P<mark>[.,'\u2019\s])[0-9]{3}((?P=mark)[0-9]{3})*")
_MAY_BE_A_NAME = re.compile("count|min|max", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    texts: dict[str, str]  # by column
    amounts: dict[str, int]  # by resource class


class Sheet:
    """`renamed` pairs our names for columns with the file's. `rounded` makes a size a whole number."""

    def __init__(
        self,
        path: str,
        texts: Sequence[str],
        renamed: Sequence[tuple[str, str]],
        rounded: Callable[[float], int],
        warn: Callable[[str], object],
    ) -> None:
        self.path, self._texts, self._rounded, self._warn = path, texts, rounded, warn
        self._ours = {column_name(theirs): column_name(ours) for ours, theirs in renamed}
        self._table = table = CsvTable(
            path, read_text(path, max_rows=MAX_NODES), ("host", "vcpus", "memory_mb"), self._name_of
        )
        self.headings = [column_name(each) for each in table.headings]
        taken = {self._ours[each] for each in self.headings if each in self._ours}
        # A column that the user has named takes the place of one that has our name.
        table.header = [
            "" if name in taken and own not in self._ours else name
            for name, own in zip(table.header, self.headings, strict=True)
        ]
        self._classes = _CLASSES | {name: name for name in table.resource_classes()}
        self._index = table.index_of([*texts, *self._classes], warn)

    def rows(self) -> list[Row]:
        """Return the rows, less any that adds up the others."""
        rows, part = list[Row](), Counter[str]()  # `part` adds up those since the last total
        whole = Counter[str]()
        with self._table.naming_the_line():
            for written in self._table.rows():
                if list(map(column_name, written)) == self.headings:
                    continue  # where two exports were joined
                cells = self._table.padded(written, 1)
                if self._is_total(cells, (whole, part)):
                    self._warn(
                        f"{self.path}, line {self._table.line}: ignoring the row that sums up the others"
                    )
                    part = Counter()
                    continue
                rows.append(row := self._row(cells))
                whole.update(row.amounts)
                part.update(row.amounts)
        if not rows:
            raise InvalidInput(f"{self.path}: has no rows under its header")
        last = rows[-1]
        if len(rows) > 2 and all(2 * last.amounts[name] == whole[name] for name in ("VCPU", "MEMORY_MB")):
            self._warn(
                f"{self.path}, line {last.line}: {last.texts['host']!r} is the sum of the rows above it;"
                " remove it if it is a total"
            )
        return rows

    def _name_of(self, heading: str) -> str:
        """A heading such as `Memory (GB)` names the column and the unit of its numbers."""
        name = column_name(heading)
        with_unit = _HEADING_WITH_UNIT.fullmatch(name)
        return self._ours.get(name) or {"memory": "memory_mb", "disk": "disk_gb"}.get(
            with_unit["name"] if with_unit else "", name
        )

    def _is_total(self, cells: list[str], sums: Sequence[Counter[str]]) -> bool:
        host = cells[self._index["host"]].strip()
        word = host if SUMMARY.fullmatch(host) else None
        if host and not word:
            return False
        with suppress(ValueError):
            vcpus = self._amount("vcpus", cells[self._index["vcpus"]])
            if any(vcpus == each["VCPU"] for each in sums):
                return True
        if word and not _MAY_BE_A_NAME.fullmatch(word):
            raise ValueError(
                f"{word!r} looks like a summary, but does not add up the rows above it; remove that row"
            )
        if word:
            self._warn(f"{self.path}, line {self._table.line}: taking {word!r} for the name of a host")
        return False

    def _row(self, cells: list[str]) -> Row:
        texts = {name: cells[self._index[name]].strip() for name in self._texts if name in self._index}
        if not texts["host"]:
            raise ValueError("host is empty")
        texts = {name: text for name, text in texts.items() if text.lower() not in NULLS or name == "host"}
        for name, text in texts.items():
            if len(text) > MAX_NAME or not text.isprintable():
                raise ValueError(f"{name}: expected up to {MAX_NAME} printable characters, got {text[:40]!r}")
        amounts = {
            each: self._amount(name, cells[self._index[name]])
            for name, each in self._classes.items()
            if name in self._index
        }
        return Row(self._table.line, texts, {name: amount for name, amount in amounts.items() if amount})

    def _amount(self, name: str, cell: str) -> int:
        cell, lowest = cell.strip(), int(name in ("vcpus", "memory_mb"))
        if not lowest and cell.lower() in (*NULLS, "-"):
            return 0
        value = self._size(name, cell) if name in _OWN_UNIT else self._number(name, cell, is_whole=True)
        whole = self._rounded(round(value, 6))
        if not lowest <= whole <= MAX_AMOUNT or value < 0 or (name not in _OWN_UNIT and whole != value):
            expected = (
                f"a size from {lowest} to {MAX_AMOUNT} {_OWN_UNIT[name].upper()}B"
                if name in _OWN_UNIT
                else f"a whole number from {lowest}"
            )
            raise ValueError(f"{name}: expected {expected}, got {cell[:40]!r}")
        return whole

    def _size(self, name: str, cell: str) -> float:
        own = _SIZE.fullmatch(cell[:80])
        stated = own or _HEADING_WITH_UNIT.fullmatch(self.headings[self._index[name]])
        unit = (stated["unit"] or "b").lower() if stated else _OWN_UNIT[name]
        number = self._number(name, own["number"] if own else cell, is_whole=unit in "bkm")
        return number * _BYTES[unit] / _BYTES[_OWN_UNIT[name]]

    def _number(self, name: str, cell: str, *, is_whole: bool) -> float:
        """Nobody gives a count or megabytes to three decimal places, unless those are zeroes."""
        grouped = _THOUSANDS.fullmatch(cell[:40])
        if grouped and (not GROUPED.fullmatch(cell) or (is_whole and not cell.endswith("000"))):
            return float(re.sub(r"\D", "", cell))
        if GROUPED.fullmatch(cell) and is_whole:
            raise ValueError(f"{name}: {cell!r} can be read in two ways; write it with no separator")
        return self._table.number(
            name, cell, "a size such as 512 or 64 GB" if name in _OWN_UNIT else "a whole number"
        )
