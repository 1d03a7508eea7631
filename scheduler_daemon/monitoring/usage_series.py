"""The series of usage come and go with the fleet, so a worker hands them to the main process whole."""

import heapq
import mmap
import struct
import time
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from scheduler_daemon.fleet.summary import FleetSummary
from scheduler_daemon.fleet.usage import COMMON_CLASSES, Usage

MOST_SERIES = 500  # for each metric

_LONGEST_LABEL = 255
_BYTES = 4 << 20  # enough for the most series with the longest labels; pages never written cost nothing
_HEADER = struct.Struct("II")  # the length and the checksum
_READ_ATTEMPTS = 5


class Series(NamedTuple):
    labels: tuple[str, ...]  # the resource class comes last
    used: float
    capacity: float


class Family(NamedTuple):
    series: list[Series]
    omitted: int


class UsageSeries:
    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _BYTES)

    def write(self, fleet: FleetSummary) -> None:
        families = {
            "resource": _bounded([((), fleet.resources)]),
            "zone_resource": _bounded(((zone,), each) for zone, each in fleet.zones.items()),
            "shared_provider": _bounded(((name,), each) for name, each in fleet.shared_providers.items()),
        }
        packed = msgspec.msgpack.encode(families)
        self._memory[: _HEADER.size + len(packed)] = _HEADER.pack(len(packed), zlib.crc32(packed)) + packed

    def read(self) -> dict[str, Family]:
        """There is no lock, which a killed worker would keep. The checksum shows a write under way."""
        for _ in range(_READ_ATTEMPTS):
            length, checksum = _HEADER.unpack_from(self._memory)
            packed = self._memory[_HEADER.size : _HEADER.size + length]
            if zlib.crc32(packed) == checksum:
                return msgspec.msgpack.decode(packed, type=dict[str, Family]) if packed else {}
            time.sleep(0.002)
        return {}


def _bounded(owners: Iterable[tuple[tuple[str, ...], Mapping[str, Usage]]]) -> Family:
    """Keep the fullest series, so that no alert is lost. The whole fleet's common classes always stay."""
    series = [
        Series((*owner, name), float(each.used), float(each.capacity))
        for owner, usage in owners
        for name, each in usage.items()
    ]
    kept = heapq.nlargest(
        MOST_SERIES,
        (each for each in series if max(map(len, each.labels)) <= _LONGEST_LABEL),
        key=lambda each: (
            len(each.labels) == 1 and each.labels[0] in COMMON_CLASSES,
            each.used / max(each.capacity, 1),
        ),
    )
    return Family(sorted(kept), len(series) - len(kept))
