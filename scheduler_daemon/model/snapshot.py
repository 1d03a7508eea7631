"""A whole fleet at one moment: what a fleet file holds."""

from msgspec import Struct

from scheduler_daemon.model.node import Aggregate, Instance, Node


class NodeEntry(Struct, frozen=True):
    """A node's last report, with what the store knows besides."""

    report: Node
    pending: list[Instance] = []
    disabled: bool = False
    forced_down: bool = False
    agent: bool = False
    down: bool = False


class FleetSnapshot(Struct, frozen=True):
    nodes: list[NodeEntry] = []
    aggregates: list[Aggregate] = []
