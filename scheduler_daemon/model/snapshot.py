from msgspec import Struct

from scheduler_daemon.model.boot_record import BootRecord
from scheduler_daemon.model.fields import Label, Name
from scheduler_daemon.model.node import Aggregate, Instance, Node
from scheduler_daemon.model.request import HardPolicy
from scheduler_daemon.model.sharing import Reservation


class NodeEntry(Struct, frozen=True):
    report: Node
    pending: list[Instance] = []
    disabled: bool = False
    forced_down: bool = False
    agent: bool = False
    down: bool = False
    disabled_reason: str = ""
    last_failed_build: int = 0  # seconds since 1970; 0 if unknown
    stated_false: frozenset[str] = frozenset()  # the flags that a load turns off; it leaves the others alone
    adding: frozenset[str] = frozenset()  # pending instances whose claims add to the node's report of them
    leaving: frozenset[str] = frozenset()  # reported instances that another node has reported since
    evicting: dict[str, list[str]] = {}  # by pending instance, the victims that its claim names


class RetiredNode(Struct, frozen=True, kw_only=True):
    """This node has been removed, and is disabled if an agent reports it again."""

    node: Name
    host: Name
    reason: Label = ""


class FleetSnapshot(Struct, frozen=True):
    nodes: list[NodeEntry] = []
    aggregates: list[Aggregate] = []
    groups: list[HardPolicy] = []
    retired: list[RetiredNode] = []
    is_dump: bool = False  # it was read from a store, and not written by hand
    boot_records: dict[str, BootRecord] = {}  # by instance
    quotas: dict[str, dict[str, int]] = {}  # by project, then by class
    reservations: list[Reservation] = []
    ledger_position: int | None = None  # of the last ledger event that a dump reflects
