"""Start, end and error notifications, sent beside the requests and never in their way."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import oslo_messaging

from scheduler_daemon.conf.config import Config
from scheduler_daemon.formats import payloads
from scheduler_daemon.messaging.transport import ContextSerializer, notification_transport
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.request import RequestSpec
from scheduler_daemon.model.selection import Selection

LOG = logging.getLogger(__name__)

# Each publish waits for the broker, so one thread cannot keep up with a busy worker.
_LANES = 4
_SECONDS_BETWEEN_WARNINGS = 60


@dataclass(frozen=True)
class Event:
    phase: str  # start, end or error
    context: Context
    spec: RequestSpec | None  # None for a malformed request
    zone_aggregates: Sequence[str] = ()
    selections: Sequence[Sequence[Selection]] = ()
    duration_ms: float = 0.0
    reason: str = ""
    rejections: Mapping[str, int] = field(default_factory=dict)


class Notifications:
    """Delivery is at most once. One request's events keep their order; `dropped` counts what did not fit."""

    def __init__(self, config: Config) -> None:
        self.dropped = 0
        self._next_warning = 0.0
        self._count_lock = threading.Lock()
        self._transport = notification_transport(config)
        self._publishers = publishers(config, self._transport)
        room = max(config.settings.notifications.max_backlog // _LANES, 1)
        self._lanes: list[queue.Queue[Event | None]] = [queue.Queue(room) for _ in range(_LANES)]
        self._threads = [
            threading.Thread(target=self._send_all, args=(lane,), name="notifications", daemon=True)
            for lane in self._lanes
        ]
        for thread in self._threads:
            thread.start()

    def send(self, event: Event) -> None:
        if self._publishers:
            try:
                self._lanes[hash(event.context.request_id) % _LANES].put_nowait(event)
            except queue.Full:
                self._drop(1, "the broker is not taking them")

    def close(self, seconds: float) -> None:
        """Send what is waiting, for at most this long."""
        deadline = time.monotonic() + seconds
        for lane, thread in zip(self._lanes, self._threads, strict=True):
            with suppress(queue.Full):
                lane.put(None, timeout=max(deadline - time.monotonic(), 0))
            thread.join(max(deadline - time.monotonic(), 0))
        if stuck := [
            lane for lane, thread in zip(self._lanes, self._threads, strict=True) if thread.is_alive()
        ]:
            self._next_warning = 0
            self._drop(sum(lane.qsize() for lane in stuck), "the worker is stopping")
        else:
            self._transport.cleanup()

    def _drop(self, count: int, why: str) -> None:
        with self._count_lock:
            self.dropped += count
            if time.monotonic() >= self._next_warning:
                self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
                LOG.warning("Dropping notifications, %d so far: %s", self.dropped, why)

    def _send_all(self, lane: "queue.Queue[Event | None]") -> None:
        while event := lane.get():
            try:
                self._publish(event)
            except Exception as error:
                self._drop(1, f"{type(error).__name__}: {error}")

    def _publish(self, event: Event) -> None:
        for notifier, payload_of in self._publishers:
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
