"""A whole fleet at one moment: what a fleet file holds."""

from msgspec import Struct

from scheduler_daemon.model.node import Aggregate, Instance, Node
from scheduler_daemon.model.request import HardPolicy


class NodeEntry(Struct, frozen=True):
    """A node's last report, with what the store knows besides."""

    report: Node
    pending: list[Instance] = []
    disabled: bool = False
    forced_down: bool = False
    agent: bool = False
    down: bool = False
    disabled_reason: str = ""
    last_failed_build: int = 0  # seconds since 1970; 0 if unknown


class FleetSnapshot(Struct, frozen=True):
    nodes: list[NodeEntry] = []
    aggregates: list[Aggregate] = []
    groups: list[HardPolicy] = []
