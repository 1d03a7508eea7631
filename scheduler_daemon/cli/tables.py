"""Tables fit the terminal. No word is ever cut, so a name can be copied or searched for."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len
from rich.style import Style

from scheduler_daemon.model.text import printable

_GAP = "  "
_NARROWEST = 40
_UNBROKEN = 16  # a cell of up to this many characters, such as "3 of 12", is never wrapped


class Coloured(NamedTuple):
    text: str
    colour: str
    short: str = ""  # where the table would be too wide


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with > is a column of numbers. Cells are plain text, never markup."""
    names = [each.removeprefix(">") for each in headings]
    _print([names, *rows], [each[:1] == ">" for each in headings], has_headings=True)


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """Print names and values, less those that are empty."""
    _print([each for each in fields if each[1] not in ("", None)], [False, False], has_headings=False)


def _print(rows: Sequence[Sequence[object]], to_the_right: list[bool], *, has_headings: bool) -> None:
    # rich's own tables take a minute for 100,000 rows.
    room = max(shutil.get_terminal_size((80, 24)).columns, _NARROWEST)
    texts = [[_text(cell, short=False) for cell in row] for row in rows]
    if _width(widths := _widths(texts)) > room and len(rows) > has_headings:
        used = [at for at in range(len(widths)) if not has_headings or any(row[at] for row in texts[1:])]
        rows, to_the_right = [[row[at] for at in used] for row in rows], [to_the_right[at] for at in used]
        texts = [[_text(cell, short=True) for cell in row] for row in rows]
        may_wrap = sys.stdout.isatty() or "COLUMNS" in os.environ  # a pipe gets a line for each row
        widths = _narrowed(texts, room, has_headings=has_headings) if may_wrap else _widths(texts)
    in_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for number, (row, cells) in enumerate(zip(rows, texts, strict=True)):
        for line in zip_longest(*map(_wrapped, cells, widths), fillvalue=""):
            shown = []
            for cell, text, width, right in zip(row, line, widths, to_the_right, strict=False):
                padding = " " * (width - cell_len(text))
                styled = (
                    Style(color=cell.colour).render(text)
                    if in_colour and isinstance(cell, Coloured)
                    else text
                )
                shown.append(padding + styled if right else styled + padding)
            print(_GAP.join(shown).rstrip())
        if has_headings and not number:
            print("─" * min(_width(widths), room))
            continue
        others = zip(texts[0][len(widths) :], cells[len(widths) :], strict=True)
        if below := [f"{name}: {text}" for name, text in others if text]:
            print("\n".join("    " + line for line in _packed(below, "; ", room - 4)))


def _text(cell: object, *, short: bool) -> str:
    return printable((short and cell.short) or cell.text if isinstance(cell, Coloured) else str(cell))


def _widths(texts: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*texts, strict=True)]


def _width(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _narrowed(texts: Sequence[Sequence[str]], room: int, *, has_headings: bool) -> list[int]:
    """Return the widths of the columns that fit when wrapped. Any others go on a line below each row."""
    widths, least = _widths(texts), []
    for heading, *cells in zip(*texts, strict=True):
        words = {word for text in {heading, *cells} for word in text.split()}
        unbroken = (min(cell_len(text), _UNBROKEN) for text in (cells if has_headings else (heading, *cells)))
        least.append(max([*map(cell_len, words), *unbroken, min(cell_len(heading), _UNBROKEN // 2)]))
    while has_headings and len(least) > 1 and _width(least) > room:
        del least[-1], widths[-1]
    for _ in range(min(_width(widths) - room, sum(widths) - sum(least))):
        widths[max(range(len(widths)), key=lambda at: widths[at] * (widths[at] > least[at]))] -= 1
    return widths


def _wrapped(text: str, width: int) -> list[str]:
    return [text] if cell_len(text) <= width else _packed(re.split("(?<=[,;]) ", text), " ", width)


def _packed(phrases: Sequence[str], between: str, width: int) -> list[str]:
    """Fill lines with whole phrases, and break only a phrase that is longer than a line."""
    lines: list[str] = []
    for phrase in phrases:
        if lines and cell_len(lines[-1] + between + phrase) <= width:
            lines[-1] += between + phrase
        else:
            most = max(width * len(phrase) // max(cell_len(phrase), 1), 1)
            lines += textwrap.wrap(phrase, most, break_long_words=False, break_on_hyphens=False)
    return lines
