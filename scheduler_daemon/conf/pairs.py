import math
import re

from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.text import mask_passwords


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


def parse_address(option: str, text: str, default_port: int | None = None) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([^\]]+)\]|([^:\[\]/@\s]*))(?::([0-9]{1,5}))?", text)
    port = match and int(match[3] or default_port or 0)
    if not (match and port and port < 65536):
        raise InvalidInput(f"{option}: expected HOST:PORT, got {mask_passwords(text)!r}")
    return match[1] or match[2], port
