"""What a run records, one JSON line each. Times are this machine's clock, which Redis shares."""

import threading
from pathlib import Path
from typing import Literal

import msgspec

POOLS = ("VCPU", "MEMORY_MB")
Size = tuple[int, int]  # by POOLS


class Holding(msgspec.Struct, frozen=True, array_like=True):
    size: Size
    group: str | None = None


class Claim(msgspec.Struct, frozen=True, array_like=True):
    node: str
    holding: Holding
    request: str


class Totals(msgspec.Struct, frozen=True, array_like=True):
    """The store's own account of a node."""

    up: bool
    used: Size


class Aggregate(msgspec.Struct, frozen=True, array_like=True):
    metadata: dict[str, str]
    hosts: list[str]


class Record(msgspec.Struct, tag=True, kw_only=True, omit_defaults=True):
    pass


class Setup(Record):
    """Each host has one node, and all have the same capacity."""

    capacity: Size
    groups: dict[str, int | None]  # the most on one host; None for affinity
    lease: float
    down_time: float
    in_rack: dict[str, int] = {}  # for the groups that spread by rack, the most in one


class Call(Record):
    """One attempt. Repeats share their `request`."""

    method: Literal["select", "claim", "release"]
    request: str
    instances: list[str]
    start: float
    end: float
    outcome: Literal["done", "no room", "superseded", "busy", "unknown", "error"]
    holding: Holding | None = None
    ignored: str | None = None  # the host that a move leaves
    nodes: list[str] = []  # the primaries of a select, or the node that a claim asks for
    error: str = ""
    tenant: str | None = None


class Report(Record):
    """An agent's report, or a heartbeat, which vouches for the last one."""

    node: str
    listed: dict[str, Holding]
    start: float
    end: float
    outcome: Literal["done", "unknown", "taken over"]


class Load(Record):
    """The operator has loaded these aggregates, and was told by `end` that they were saved."""

    aggregates: dict[str, Aggregate]
    start: float
    end: float


class Fault(Record):
    """It ends when the scheduler has answered again."""

    kind: str
    start: float
    end: float


class Step(Record):
    """What one script wrote. With `unseen_since` it is the whole store, read after a break in the feed."""

    at: float
    claims: dict[str, Claim | None] = {}
    listed: dict[str, dict[str, Holding]] = {}
    totals: dict[str, Totals] = {}
    aggregates: dict[str, Aggregate | None] = {}
    unseen_since: float | None = None


class Ending(Record):
    """What the hosts run and what the store holds, once the callers have been gone for over a lease."""

    running: dict[str, list[str]]
    held: dict[str, list[str]]


class HistoryFile:
    def __init__(self, path):
        self._file = Path(path).open("wb")  # noqa: SIM115
        self._lock = threading.Lock()

    def add(self, record):
        line = msgspec.json.encode(record) + b"\n"
        with self._lock:
            self._file.write(line)

    def close(self):
        self._file.close()


def read_history(path):
    decoder = msgspec.json.Decoder(Setup | Call | Report | Load | Fault | Step | Ending)
    return decoder.decode_lines(Path(path).read_bytes())


def size_of(resources):
    return tuple(resources.get(pool, 0) for pool in POOLS)
