"""How a compute host tells the scheduler about itself."""

import logging
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from scheduler_daemon.conf.config import Config
from scheduler_daemon.formats import typed
from scheduler_daemon.model.errors import InvalidInput, NodeTakenOver, SchedulerError
from scheduler_daemon.model.layout import stored_instances
from scheduler_daemon.model.node import Node
from scheduler_daemon.store.claims import digest_of
from scheduler_daemon.store.connection import Store
from scheduler_daemon.store.reports import pack_report, unpack_report

LOG = logging.getLogger(__name__)

_HEARTBEAT_BATCH = 500
_RETRY_SECONDS = 1.0


@dataclass
class _Tenure:
    """One reporter's hold on one node."""

    number: int = 0  # until the store has given one
    counter: int = 0
    report: dict[str, object] | None = None
    digest: str = ""
    taken_over: bool = False
    is_delivered: bool = False
    was_stored: bool = False
    remembered: str | None = None  # its instances as stored, with the places and groups that claims gave them


class Reporter:
    """Reports one or many nodes. It is safe to share between threads.

    As a context manager it sends heartbeats from a thread of its own; otherwise call `heartbeat` every
    `report_interval` seconds. A `stand_in` sends none: its nodes stay up like hand-written ones, and it
    cannot take a node from a live agent.
    """

    def __init__(self, config: Config, *, stand_in: bool = False) -> None:
        self._store = Store(config.settings)
        self._interval = config.settings.general.report_interval
        self._stand_in = stand_in
        self._tenures: dict[str, _Tenure] = {}
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None

    def register(self, node: str) -> Node | None:
        """Take a node over from any earlier agent, and return its last report. `report` does so too."""
        with self._lock:
            number, facts, instances = self._store.run_and_remember(
                "register", node=node, stand_in=self._stand_in
            )
            if not number:
                raise NodeTakenOver(f"The node {node!r} has a live agent")
            tenure = self._tenures.setdefault(node, _Tenure())
            tenure.number, tenure.taken_over = number, False
            if facts and not self._stand_in:
                tenure.remembered = instances.decode()
            return unpack_report(facts, instances) if facts else None

    def report(self, node: Node) -> None:
        """Replace the node's whole state. If Redis is away this raises, and a later heartbeat delivers it."""
        report = pack_report(checked(node))
        with self._lock:
            tenure = self._tenures.setdefault(node.node, _Tenure())
            tenure.report, tenure.digest = report, digest_of(report)
            self._send(node.node)

    def remove(self, node: str) -> None:
        """Take the node, its instances and its claims out of the fleet."""
        with self._lock:
            self._tenures.setdefault(node, _Tenure()).report = None
            self._send(node)
            del self._tenures[node]

    def heartbeat(self) -> None:
        """Say that the nodes are alive, and send again any report that the store lacks.

        Raises NodeTakenOver, once, for nodes that another agent now reports; the others carry on.
        """
        with self._lock:
            names = [
                name for name, tenure in self._tenures.items() if tenure.report and not tenure.taken_over
            ]
        lost = []
        for start in range(0, 0 if self._stand_in else len(names), _HEARTBEAT_BATCH):
            with self._lock:
                lost += self._beat(
                    [name for name in names[start : start + _HEARTBEAT_BATCH] if name in self._tenures]
                )
        if lost:
            raise _taken_over(*lost)

    def close(self) -> None:
        """Stop. The nodes keep what they hold, and are down after `service_down_time`."""
        self._closing.set()
        if self._thread:
            self._thread.join()
        self._store.close()

    def __enter__(self) -> Self:
        if not self._stand_in:
            self._thread = threading.Thread(target=self._beat_until_closed, name="heartbeats", daemon=True)
            self._thread.start()
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _message(self, name: str) -> dict[str, Any]:
        tenure = self._tenures[name]
        if tenure.taken_over:
            raise _taken_over(name)
        if not tenure.number:
            self.register(name)
        tenure.counter += 1
        return {"node": name, "number": tenure.number, "counter": tenure.counter, "digest": tenure.digest}

    def _send(self, name: str) -> None:
        tenure = self._tenures[name]
        tenure.is_delivered = False
        answer, *details = self._store.run_and_remember(
            "report",
            **self._message(name),
            report=tenure.report,
            remembered=tenure.remembered,
            starts_disabled=not (tenure.was_stored or self._store.settings.general.enable_new_services),
            stand_in=self._stand_in,
        )
        if answer == b"ok":
            tenure.is_delivered = tenure.was_stored = True
            tenure.remembered = details[0].decode() or None
        if answer == b"taken over":
            tenure.taken_over = True
            raise _taken_over(name)
        if answer == b"uuid in use":
            tenure.report = None
            raise InvalidInput(
                f"The UUID of the node {name!r} belongs to {details[0].decode()!r}; retire that first"
            )

    def _beat(self, names: list[str]) -> list[str]:
        names = [name for name in names if self._tenures[name].report and not self._tenures[name].taken_over]
        if all(self._tenures[name].is_delivered for name in names) and self._store.pulse(
            (name, self._tenures[name].number, self._tenures[name].digest) for name in names
        ):
            return []
        (answers,) = self._store.run_and_remember("heartbeat", beats=[self._message(name) for name in names])
        for name, answer in zip(names, answers, strict=True):
            self._tenures[name].taken_over = answer == b"taken over"
            if answer == b"resend" or not self._tenures[name].is_delivered:
                with suppress(NodeTakenOver):  # it is marked, and raised below with the others
                    self._send(name)
        return [name for name in names if self._tenures[name].taken_over]

    def _beat_until_closed(self) -> None:
        failure = None
        while not self._closing.wait(min(self._interval, _RETRY_SECONDS) if failure else self._interval):
            try:
                self.heartbeat()
                failure = None
            except SchedulerError as error:
                if str(error) != failure:
                    LOG.warning("A heartbeat failed: %s", error)
                failure = str(error)


def checked(node: Node) -> Node:
    """Constructing a node checks no types or ranges, so a report is checked here."""
    try:
        node = typed.parse(typed.untyped(msgspec.to_builtins(node, enc_hook=_from_numpy)), Node)
        stored_instances(node)  # refuses a place that the node does not have
        return node
    except (typed.FieldError, TypeError, RecursionError, ValueError) as error:
        raise InvalidInput(
            f"Invalid report of the node {str(getattr(node, 'node', ''))[:255]!r}: {error}"
        ) from None


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"cannot store a {type(value).__name__}")
    return value.tolist()


def _taken_over(*nodes: str) -> NodeTakenOver:
    return NodeTakenOver(
        f"Another agent has taken over, or an operator has retired, {', '.join(map(repr, nodes))}"
    )
