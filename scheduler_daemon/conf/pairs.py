"""Options whose items are NAME=NUMBER."""

import math

from scheduler_daemon.model.errors import InvalidInput


def parse_pairs(option: str, items: list[str]) -> list[tuple[str, float]]:
    pairs = []
    for item in items:
        name, _, text = item.partition("=")
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not name.strip() or not math.isfinite(number):
            raise InvalidInput(f"{option}: expected NAME=NUMBER, got {item!r}")
        pairs.append((name.strip(), number))
    return pairs
