"""Notifications are stamped at once, and sent beside the requests."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import oslo_messaging

from scheduler_daemon.conf.config import Config
from scheduler_daemon.formats import payloads
from scheduler_daemon.formats.nova_objects import wrap
from scheduler_daemon.messaging.hooks import QueueingTransport
from scheduler_daemon.messaging.queues import abandoned_queues
from scheduler_daemon.messaging.transport import ContextSerializer, notification_transport, with_timeout
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.request import RequestSpec
from scheduler_daemon.model.selection import Selection
from scheduler_daemon.model.text import mask_passwords, printable
from scheduler_daemon.monitoring.tally import Tally

LOG = logging.getLogger(__name__)

_LOOK_SECONDS = 5
_SECONDS_BETWEEN_WARNINGS = 60
_Queue = queue.SimpleQueue[Callable[[], object] | None]


class Shortage(NamedTuple):
    flavor: str
    fits: int
    threshold: float
    runs_out: str | None


class Notifiers:
    def __init__(self, config: Config, transport: Any) -> None:
        options, host = config.settings.notifications, config.settings.general.host
        notifier = partial(oslo_messaging.Notifier, transport, serializer=ContextSerializer())
        is_on = bool(set(config.oslo.oslo_messaging_notifications.driver) - {"noop", ""})
        self.unversioned = self.versioned = None
        if is_on and options.notification_format != "versioned":
            self.unversioned = notifier(f"scheduler.{host}")
        if is_on and options.notification_format != "unversioned":
            self.versioned = notifier(f"nova-scheduler:{host}", topics=options.versioned_notifications_topics)

    def warn(self, shortage: Shortage) -> None:
        data = shortage._asdict()
        for notifier, payload in (
            (self.unversioned, data),
            (self.versioned, wrap("CapacityPayload", "1.0", data)),
        ):
            if notifier:
                notifier.warn(Context(), "scheduler.capacity.low", payload)


class Notifications(Notifiers):
    """These notifiers never wait for the broker. Each topic has a thread, so none delays another.

    Delivery is at most once and in order, and drops are counted.
    """

    def __init__(self, config: Config, tally: Tally) -> None:
        self._transport = QueueingTransport(notification_transport(config), self._put)
        super().__init__(config, self._transport)
        self._config, self._tally = config, tally
        self._waiting: dict[str, _Queue] = {}  # by topic
        self._threads: list[threading.Thread] = []
        self._abandoned: Container[str] = ()  # the topics whose messages are dropped
        self._next_warning = self._next_look = 0.0

    def close(self, seconds: float) -> None:
        """Send what is waiting, for at most this long."""
        deadline, queues = time.monotonic() + seconds, list(self._waiting.values())
        for waiting in queues:
            waiting.put(None)
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        if left := sum(waiting.qsize() for waiting in queues):
            self._next_warning = 0
            self._drop("the worker is stopping", left)
        else:
            self._transport.cleanup()

    def _put(self, topic: str, send: Callable[[], object]) -> None:
        if (waiting := self._waiting.setdefault(topic, new := _Queue())) is new:
            thread = threading.Thread(target=self._send_all, args=[topic], name=topic, daemon=True)
            thread.start()
            self._threads.append(thread)
        if waiting.qsize() >= self._config.settings.notifications.max_backlog:
            self._drop("the broker is not taking them")
        else:
            waiting.put(send)

    def _send_all(self, topic: str) -> None:
        for send in iter(self._waiting[topic].get, None):
            if self._is_abandoned(topic):
                self._drop(f"nothing consumes {topic}, which has reached [notifications] max_unread")
                continue
            try:
                send()
            except Exception as error:
                self._drop(f"{topic}: {type(error).__name__}: {error}")

    def _is_abandoned(self, topic: str) -> bool:
        if time.monotonic() >= self._next_look:
            with suppress(Exception):  # the broker is away, or is no RabbitMQ; the last look stands
                self._abandoned = with_timeout(
                    _LOOK_SECONDS, partial(abandoned_queues, self._config, self._transport)
                )
            self._next_look = time.monotonic() + _LOOK_SECONDS
        return topic in self._abandoned

    def _drop(self, why: str, count: int = 1) -> None:
        self._tally.add("dropped_notifications", amount=count)
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            total = self._tally.read()["dropped_notifications", ""]
            LOG.warning("Dropping notifications, %d so far: %s", total, printable(mask_passwords(why)))


class RequestEvents:
    """This sends one request's notifications. A malformed one has no `spec`, and sends only its error."""

    def __init__(self, notifiers: Notifiers, context: Context, spec: RequestSpec | None) -> None:
        self._notifiers, self._context, self._spec = notifiers, context, spec
        self._has_started = False
        self._unversioned: dict[str, Any] = {"request_spec": None}
        self._versioned: dict[str, Any] | None = None

    def start(self, aggregates_of_zone: Mapping[str, Collection[str]]) -> None:
        """Send the start, once. Nova's payload lists the aggregates of the requested zone."""
        if (spec := self._spec) and not self._has_started:
            self._has_started, zone = True, "" if spec.is_rebuild else spec.availability_zone or ""
            if self._notifiers.unversioned:
                self._unversioned = {"request_spec": payloads.unversioned_spec(spec)}
            if self._notifiers.versioned:
                self._versioned = payloads.versioned_spec(spec, sorted(aggregates_of_zone.get(zone, ())))
            self._send("start", {}, self._versioned)

    def end(self, selections: Sequence[Sequence[Selection]], duration_ms: float) -> None:
        outcome = {"selections": payloads.unversioned_selections(selections), "duration_ms": duration_ms}
        self._send("end", outcome, self._versioned)

    def error(self, reason: str, rejections: Mapping[str, int]) -> None:
        self.start({})
        outcome = {"reason": reason, "rejections": dict(rejections)}
        self._send("error", outcome, payloads.versioned_failure(self._versioned, reason))

    def _send(self, phase: str, outcome: Mapping[str, Any], versioned: object) -> None:
        notifiers = self._notifiers
        for notifier, payload in (
            (notifiers.unversioned, {**self._unversioned, **outcome}),
            (notifiers.versioned, versioned),
        ):
            if notifier:
                publish = notifier.error if phase == "error" else notifier.info
                publish(self._context, f"scheduler.select_destinations.{phase}", payload)
