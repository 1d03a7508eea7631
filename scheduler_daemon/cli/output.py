import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
from rich.console import Console
from rich.progress import Progress

from scheduler_daemon.cli.tables import Coloured
from scheduler_daemon.model.text import printable

_BAR_CELLS = 10
_MEGABYTES_IN = {"MEMORY_MB": 1, "DISK_GB": 1024}


def print_json(data: object) -> None:
    print(json.dumps(msgspec.to_builtins(data, str_keys=True)))


def say(text: str = "") -> None:
    print(printable(text))


def warn(text: str) -> None:
    print(f"warning: {printable(text)}", file=sys.stderr)


def answer(output_format: str, data: object, text: str) -> int:
    if output_format == "json":
        print_json(data)
    else:
        say(text)
    return 0


def amount(resource_class: str, value: float) -> str:
    if resource_class not in _MEGABYTES_IN:
        return f"{value:.0f}"
    size, units = value * _MEGABYTES_IN[resource_class], iter("GTPE")
    unit = "M"
    while abs(size) >= 1024 and unit != "E":
        size, unit = size / 1024, next(units)
    return f"{size:.1f}".removesuffix(".0") + unit if size else "0"


def amounts(resources: dict[str, int]) -> str:
    names = {"MEMORY_MB": "memory", "DISK_GB": "disk"}
    ordered = sorted(resources, key=lambda name: (name != "VCPU", name != "MEMORY_MB", name))
    return ", ".join(f"{amount(name, resources[name])} {names.get(name, name)}" for name in ordered)


def usage(resource_class: str, used: int, capacity: int) -> Coloured | str:
    if not (used or capacity):
        return "-"
    share = min(used / capacity, 1) if capacity else 1
    bar = ("█" * round(share * _BAR_CELLS)).ljust(_BAR_CELLS, "░")
    colour = "red" if share >= 0.95 else "yellow" if share >= 0.8 else "green"
    figures = f"{amount(resource_class, used)}/{amount(resource_class, capacity)}"
    return Coloured(f"{bar} {figures}", colour, figures)


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def natural(name: str) -> list[tuple[int, str]]:
    """Return a sort key that puts host-2 before host-10."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"([0-9]+)|([^0-9]+)", name)]


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show a bar on standard error, if that is a terminal, and yield the function that advances it."""
    with Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=False, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.advance(task, done)
