from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
import oslo_messaging

from scheduler_daemon.conf.config import Config
from scheduler_daemon.formats import payloads
from scheduler_daemon.formats.nova_objects import wrap
from scheduler_daemon.formats.wire_selections import chosen_host
from scheduler_daemon.messaging.transport import ContextSerializer
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.ledger_events import LedgerEvent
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
        for notifier, payload in self._in_each_format("CapacityPayload", shortage._asdict()):
            notifier.warn(Context(), "scheduler.capacity.low", payload)

    def tell(self, event: LedgerEvent) -> None:
        data = msgspec.to_builtins(event)
        event_type = f"scheduler.{data.pop('event')}"
        for notifier, payload in self._in_each_format("LedgerEventPayload", data):
            notifier.info(Context(), event_type, payload)

    def _in_each_format(self, name: str, data: dict[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
        pairs = (self.unversioned, data), (self.versioned, wrap(name, "1.0", data))
        return (each for each in pairs if each[0])


class RequestEvents:
    """This sends one request's notifications. A malformed one has no `spec`, and sends only its error."""

    def __init__(
        self,
        notifiers: Notifiers,
        context: Context,
        spec: RequestSpec | None,
        instance_uuids: list[str] | None,
    ) -> None:
        self._notifiers, self._context, self._spec = notifiers, context, spec
        self._has_started = False
        self._unversioned: payloads.StartPayload = {
            "request_spec": None,
            "instance_uuids": instance_uuids or [],
        }
        self._versioned: dict[str, Any] | None = None

    def start(self, aggregates_of_zone: Mapping[str, Collection[str]]) -> None:
        """Send the start, once. Nova's payload lists the aggregates of the requested zone."""
        if (spec := self._spec) and not self._has_started:
            self._has_started, zone = True, "" if spec.is_rebuild else spec.availability_zone or ""
            if self._notifiers.unversioned:
                self._unversioned["request_spec"] = payloads.unversioned_spec(spec)
            if self._notifiers.versioned:
                self._versioned = payloads.versioned_spec(spec, sorted(aggregates_of_zone.get(zone, ())))
            self._send("start", self._unversioned, self._versioned)

    def end(self, selections: Sequence[Sequence[Selection]], duration_ms: float) -> None:
        chosen = [list(map(chosen_host, choices)) for choices in selections]
        payload: payloads.EndPayload = {**self._unversioned, "selections": chosen, "duration_ms": duration_ms}
        self._send("end", payload, self._versioned)

    def error(self, reason: str, rejections: Mapping[str, int]) -> None:
        self.start({})
        payload: payloads.ErrorPayload = {
            **self._unversioned,
            "reason": reason,
            "rejections": dict(rejections),
        }
        self._send("error", payload, payloads.versioned_failure(self._versioned, reason))

    def _send(self, phase: str, unversioned: payloads.StartPayload, versioned: object) -> None:
        notifiers = self._notifiers
        for notifier, payload in (
            (notifiers.unversioned, unversioned),
            (notifiers.versioned, versioned),
        ):
            if notifier:
                publish = notifier.error if phase == "error" else notifier.info
                publish(self._context, f"scheduler.select_destinations.{phase}", payload)
