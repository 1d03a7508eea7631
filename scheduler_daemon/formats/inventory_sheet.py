"""Read one CSV export of hosts or of instances into rows of names and amounts."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import eq
from typing import NamedTuple

from scheduler_daemon.formats.csv_table import GROUPED, NULLS, SUMMARY, CsvTable, column_name
from scheduler_daemon.formats.fleet_file import MAX_NODES
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.fields import MAX_AMOUNT, MAX_NAME
from scheduler_daemon.model.text import read_text

_CLASSES = {"vcpus": "VCPU", "memory_mb": "MEMORY_MB", "disk_gb": "DISK_GB"}
_OWN_UNIT = {"memory_mb": "m", "disk_gb": "g"}
_BYTES = {"b": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40, "p": 2**50}
_SIZE = re.compile(r"(?P<number>.*?[0-9.,])\s*(?:(?P<unit>[kmgtp])(?:i?b)?|b|bytes)", re.IGNORECASE)
_UNIT_IN_HEADING = re.compile(
    r"(?:in_)?(?:(?P<unit>[kmgtp](?=i?b)|(?<![a-z])[kmgt])(?:i?b)?|(?<![a-z])bytes)(?![a-z])"
)
_THOUSANDS = re.compile(
    r"(?P<whole>[1-9][0-9]{0,2}(?P<mark>[.,'\u2019\s])[0-9]{3}((?P=mark)[0-9]{3})*)(?!(?P=mark))([.,](?P<fraction>[0-9]+))?"
)
_MEMORY_STEP_MB = 64
_NO_TEXT = {*NULLS, "-", "n/a", "#n/a"}
_SUMMARY_WORD = re.compile(
    rf"(.+ )?(?:{SUMMARY.pattern})", re.IGNORECASE
)  # a subtotal is named as "east Total"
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
        self._index = table.index_of([*texts, *self._classes], warn, harmless=("rack", "name", "uuid"))
        table.numeric = [at for name, at in self._index.items() if name in self._classes]

    def rows(self) -> list[Row]:
        """Return the rows, less any that adds up the others."""
        rows, whole, part = list[Row](), Counter[str](), Counter[str]()  # `part` is since the last total
        with self._table.naming_the_line():
            for written in self._table.rows():
                if len(written) == len(self.headings) and all(
                    map(eq, map(column_name, written), self.headings)
                ):
                    continue  # where two exports were joined
                cells = self._table.padded(written, 1)
                if self._is_total(cells, (whole, part)):
                    self._note(self._table.line, "ignoring the row that sums up the others")
                    part = Counter()
                    continue
                rows.append(row := self._row(cells))
                for sums in (whole, part):
                    sums.update(row.amounts, rows=1)
        if not rows:
            raise InvalidInput(f"{self.path}: has no rows under its header")
        for row in (rows[0], rows[-1]) if len(rows) > 2 else ():
            if all(2 * row.amounts[name] == whole[name] for name in ("VCPU", "MEMORY_MB")):
                self._note(
                    row.line,
                    f"{row.texts['host']!r} is the sum of the other rows; remove it if it is a total",
                )
        return rows

    def _note(self, line: int, text: str) -> None:
        self._warn(f"{self.path}, line {line}: {text}")

    def _name_of(self, heading: str) -> str:
        """A heading such as `Memory (GB)` names the column and the unit of its numbers."""
        name = column_name(heading)
        bare, units = _UNIT_IN_HEADING.subn("", name)
        sized = {"memory": "memory_mb", "disk": "disk_gb"}.get(re.sub(r"[\W_]", "", bare)) if units else None
        return self._ours.get(name) or sized or name

    def _is_total(self, cells: list[str], sums: Sequence[Counter[str]]) -> bool:
        host = cells[self._index["host"]].strip()
        words = [word for each in cells if _SUMMARY_WORD.fullmatch(word := each.strip()[:MAX_NAME])]
        if host and not words:
            return False
        with suppress(ValueError):
            vcpus, memory = (
                self._amount("vcpus", cells[self._index["vcpus"]]),
                cells[self._index["memory_mb"]],
            )
            for each in (each for each in sums if each["VCPU"] == vcpus):
                # Each row's size has been rounded.
                if (
                    not memory.strip()
                    or abs(self._amount("memory_mb", memory) - each["MEMORY_MB"]) <= each["rows"]
                ):
                    return True
        if host in words and not _MAY_BE_A_NAME.fullmatch(host):
            raise ValueError(
                f"{host!r} looks like a summary, but does not add up the rows above it; remove that row"
            )
        names = {cells[self._index[name]].strip() for name in ("host", "name") if name in self._index}
        for word in sorted(names.intersection(words)):
            self._note(
                self._table.line, f"taking {word!r} for a name, since its row does not add up those above it"
            )
        return False

    def _row(self, cells: list[str]) -> Row:
        texts = {name: cells[self._index[name]].strip() for name in self._texts if name in self._index}
        if not texts["host"]:
            raise ValueError("host is empty")
        texts = {name: text for name, text in texts.items() if text.lower() not in _NO_TEXT or name == "host"}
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
        if not lowest and cell.lower() in _NO_TEXT:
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
        stated = own or _UNIT_IN_HEADING.search(self.headings[self._index[name]])
        unit = (stated["unit"] or "b").lower() if stated else _OWN_UNIT[name]
        number = self._number(name, own["number"] if own else cell, is_whole=unit in "bkm")
        return number * _BYTES[unit] / _BYTES[_OWN_UNIT[name]]

    def _number(self, name: str, cell: str, *, is_whole: bool) -> float:
        """A number such as 16,384 is read as the file's other numbers show, and is refused if they do not."""
        if grouped := _THOUSANDS.fullmatch(cell[:40]):
            value = float(f"{re.sub(r'[^0-9]', '', grouped['whole'])}.{grouped['fraction'] or 0}")
            if not GROUPED.fullmatch(cell):
                return value
            if shown := self._table.shown_decimal_mark:
                return float(cell.replace(",", ".")) if shown == grouped["mark"] else value
            if (
                is_whole and value % _MEMORY_STEP_MB == 0 and value % 1000
            ):  # no fraction of a megabyte looks so
                return value
            if is_whole:
                raise ValueError(f"{name}: {cell!r} can be read in two ways; write it with no separator")
        return self._table.number(
            name, cell, "a size such as 512 or 64 GB" if name in _OWN_UNIT else "a whole number"
        )
