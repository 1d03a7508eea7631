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
from scheduler_daemon.store import agent_calls
from scheduler_daemon.store.agent_calls import Message
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.digests import digest_of
from scheduler_daemon.store.reports import pack_report, unpack_report

LOG = logging.getLogger(__name__)

_HEARTBEAT_BATCH = 500
_RETRY_SECONDS = 1.0


@dataclass
class _Registration:
    number: int = 0  # until the store has given one
    counter: int = 0
    report: dict[str, object] | None = None
    digest: str = ""
    taken_over: bool = False
    is_delivered: bool = False
    was_stored: bool = False
    remembered: str | None = None  # its instances as stored, with the places and groups that claims gave them


class Reporter:
    """A reporter reports one or many nodes. It is safe to share between threads.

    As a context manager it sends heartbeats from a thread of its own; otherwise call `heartbeat` every
    `report_interval` seconds. A `stand_in` sends none: its nodes stay up like hand-written ones, and it
    cannot take a node from a live agent.
    """

    def __init__(self, config: Config, *, stand_in: bool = False) -> None:
        self._store = Store(config.settings)
        self._interval = config.settings.general.report_interval
        self._stand_in = stand_in
        self._registrations: dict[str, _Registration] = {}
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None

    def register(self, node: str) -> Node | None:
        """Take a node over from any earlier agent, and return its last report. `report` does so too."""
        with self._lock:
            reply = agent_calls.register(self._store, node, stand_in=self._stand_in)
            if not reply.number:
                raise NodeTakenOver(f"The node {node!r} has a live agent")
            registration = self._registrations.setdefault(node, _Registration())
            registration.number, registration.taken_over = reply.number, False
            if reply.facts and not self._stand_in:
                registration.remembered = reply.instances
            return unpack_report(reply.facts.encode(), reply.instances.encode()) if reply.facts else None

    def report(self, node: Node) -> None:
        """Replace the node's whole state. If Redis is away this raises, and a later heartbeat delivers it."""
        report = pack_report(node := checked(node))
        with self._lock:
            registration = self._registrations.setdefault(node.node, _Registration())
            registration.report, registration.digest = report, digest_of(report)
            self._send(node.node)

    def remove(self, node: str) -> None:
        """Take the node, its instances and its claims out of the fleet."""
        with self._lock:
            self._registrations.setdefault(node, _Registration()).report = None
            self._send(node)
            del self._registrations[node]

    def heartbeat(self) -> None:
        """Say that the nodes are alive, and send again any report that the store lacks.

        Raises NodeTakenOver, once, for nodes that another agent now reports; the others carry on.
        """
        with self._lock:
            names = list(self._registrations)
        lost = []
        for start in range(0, 0 if self._stand_in else len(names), _HEARTBEAT_BATCH):
            with self._lock:
                lost += self._beat(names[start : start + _HEARTBEAT_BATCH])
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

    def _message(self, name: str) -> Message:
        registration = self._registrations[name]
        if registration.taken_over:
            raise _taken_over(name)
        if not registration.number:
            self.register(name)
        registration.counter += 1
        return Message(name, registration.number, registration.counter, registration.digest)

    def _send(self, name: str) -> None:
        registration = self._registrations[name]
        registration.is_delivered = False
        reply = agent_calls.report(
            self._store,
            self._message(name),
            registration.report,
            remembered=registration.remembered,
            starts_disabled=not (registration.was_stored or self._store.settings.general.enable_new_services),
            stand_in=self._stand_in,
        )
        if reply.answer == "ok":
            registration.is_delivered = registration.was_stored = True
            registration.remembered = reply.detail or None
        if reply.answer == "taken over":
            registration.taken_over = True
            raise _taken_over(name)
        if reply.answer == "uuid in use":
            registration.report = None
            raise InvalidInput(
                f"The UUID of the node {name!r} belongs to {reply.detail!r}; retire that first"
            )

    def _beat(self, names: list[str]) -> list[str]:
        """Send these nodes' heartbeats, and return the nodes that have been taken over."""
        known = ((name, self._registrations.get(name)) for name in names)
        live = {name: each for name, each in known if each and each.report and not each.taken_over}
        if not live or (
            all(each.is_delivered for each in live.values())
            and self._store.send(agent_calls.fast_heartbeat_command(self._store, map(self._message, live)))
        ):
            return []
        answers = agent_calls.heartbeat(self._store, list(map(self._message, live)))
        for (name, registration), answer in zip(live.items(), answers, strict=True):
            registration.taken_over = answer == "taken over"
            if answer == "resend" or not registration.is_delivered:
                with suppress(NodeTakenOver):  # it is marked, and the caller raises for all of them
                    self._send(name)
        return [name for name, each in live.items() if each.taken_over]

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
