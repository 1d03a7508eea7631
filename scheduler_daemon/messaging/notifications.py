from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import oslo_messaging

from scheduler_daemon.conf.config import Config
from scheduler_daemon.formats import payloads
from scheduler_daemon.formats.nova_objects import wrap
from scheduler_daemon.messaging.transport import ContextSerializer
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.request import RequestSpec
from scheduler_daemon.model.selection import Selection


class Shortage(NamedTuple):
    flavor: str
    fits: int
    threshold: float
    runs_out: str | None


def are_sent(config: Config) -> bool:
    """Return whether a driver sends notifications to the broker."""
    return bool({"messaging", "messagingv2"} & {*config.oslo.oslo_messaging_notifications.driver})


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
