"""Start, end and error notifications, sent beside the requests and never in their way."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import oslo_messaging

from scheduler_daemon.conf.config import Config
from scheduler_daemon.formats import payloads
from scheduler_daemon.formats.nova_objects import wrap
from scheduler_daemon.messaging.batches import BatchingTransport
from scheduler_daemon.messaging.queues import abandoned_queues
from scheduler_daemon.messaging.transport import ContextSerializer, notification_transport, within
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.request import RequestSpec
from scheduler_daemon.model.selection import Selection
from scheduler_daemon.model.text import mask_passwords, printable

LOG = logging.getLogger(__name__)

# Events wait for others while more keep coming, since a batch costs far less for each.
_GATHER_SECONDS, _MOST_GATHERINGS = 0.04, 6
_LARGEST_BATCH = 100
_LOOK_SECONDS = 5
_SECONDS_BETWEEN_WARNINGS = 60


class Event(NamedTuple):
    phase: str  # start, end or error
    context: Context
    spec: RequestSpec | None  # None for a malformed request
    zone_aggregates: Sequence[str] = ()
    selections: Sequence[Sequence[Selection]] = ()
    duration_ms: float = 0.0
    reason: str = ""
    rejections: Mapping[str, int] = MappingProxyType({})


class Shortage(NamedTuple):
    flavor: str
    fits: int
    threshold: float
    runs_out: str | None


class Notifications:
    """Delivery is at most once, and in order. `on_drop` is told of each event or message that is given up."""

    def __init__(self, config: Config, on_drop: Callable[[int], object] = int) -> None:
        self.dropped = 0
        self._on_drop = on_drop
        self._next_warning = 0.0
        self._count_lock = threading.Lock()
        self._transport = BatchingTransport(notification_transport(config), self._drop)
        self._config, self._next_look = config, 0.0
        self._publishers = publishers(config, self._transport)
        self._room = config.settings.notifications.max_backlog
        self._waiting: deque[Event | Shortage] = deque()
        self._has_work, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._send_all, name="notifications", daemon=True)
        self._thread.start()

    def send(self, event: Event | Shortage) -> None:
        if len(self._waiting) >= self._room:
            self._drop(1, "the broker is not taking them")
        elif self._publishers:
            self._waiting.append(event)
            if not self._has_work.is_set():
                self._has_work.set()

    def close(self, seconds: float) -> None:
        """Send what is waiting, for at most this long."""
        self._closing.set()
        self._has_work.set()
        self._thread.join(seconds)
        if self._thread.is_alive():
            self._next_warning = 0
            self._drop(len(self._waiting) + self._transport.backlog, "the worker is stopping")
        else:
            self._transport.cleanup()

    def _drop(self, count: int, why: str) -> None:
        with self._count_lock:
            self.dropped += count
            self._on_drop(count)
            if time.monotonic() >= self._next_warning:
                self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
                LOG.warning(
                    "Dropping notifications, %d so far: %s", self.dropped, printable(mask_passwords(why))
                )

    def _send_all(self) -> None:
        while self._waiting or not self._closing.is_set():
            self._has_work.wait()
            self._gather()
            self._has_work.clear()
            while self._waiting:
                self._look_at_queues()
                for _ in range(min(len(self._waiting), _LARGEST_BATCH)):
                    try:
                        self._publish(self._waiting.popleft())
                    except Exception as error:
                        self._drop(1, f"{type(error).__name__}: {error}")
                self._transport.flush()

    def _look_at_queues(self) -> None:
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            with suppress(Exception):  # the broker is away, or is no RabbitMQ; the last look stands
                self._transport.abandoned = within(
                    _LOOK_SECONDS, partial(abandoned_queues, self._config, self._transport)
                )

    def _gather(self) -> None:
        for _ in range(_MOST_GATHERINGS):
            before = len(self._waiting)
            if self._closing.wait(_GATHER_SECONDS) or len(self._waiting) == before:
                return

    def _publish(self, event: Event | Shortage) -> None:
        for notifier, payload_of in self._publishers:
            if isinstance(event, Shortage):
                data = event._asdict()
                payload = wrap("CapacityPayload", "1.0", data) if payload_of is _versioned else data
                notifier.warn(Context(), "scheduler.capacity.low", payload)
                continue
            publish = notifier.error if event.phase == "error" else notifier.info
            publish(event.context, f"scheduler.select_destinations.{event.phase}", payload_of(event))


def publishers(config: Config, transport: Any) -> list[tuple[Any, Callable[[Event], object]]]:
    """A notifier for each format that is on, with what makes its payload."""
    options, host = config.settings.notifications, config.settings.general.host
    if not set(config.oslo.oslo_messaging_notifications.driver) - {"noop", ""}:
        return []
    # Giving up inside oslo.messaging would lose an event without our knowing.
    notifier = partial(oslo_messaging.Notifier, transport, serializer=ContextSerializer(), retry=-1)
    found: list[tuple[Any, Callable[[Event], object]]] = []
    if options.notification_format != "versioned":
        found.append((notifier(f"scheduler.{host}"), _unversioned))
    if options.notification_format != "unversioned":
        found.append(
            (notifier(f"nova-scheduler:{host}", topics=options.versioned_notifications_topics), _versioned)
        )
    return found


def _unversioned(event: Event) -> dict[str, Any]:
    payload: dict[str, Any] = {"request_spec": event.spec and payloads.unversioned_spec(event.spec)}
    if event.phase == "end":
        payload |= {
            "selections": payloads.unversioned_selections(event.selections),
            "duration_ms": event.duration_ms,
        }
    if event.phase == "error":
        payload |= {"reason": event.reason, "rejections": dict(event.rejections)}
    return payload


def _versioned(event: Event) -> dict[str, Any] | None:
    payload = payloads.versioned_spec(event.spec, event.zone_aggregates) if event.spec else None
    return payloads.versioned_failure(payload, event.reason) if event.phase == "error" else payload
