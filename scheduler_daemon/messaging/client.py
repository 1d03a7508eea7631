import itertools
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self
from uuid import UUID

import msgspec
import oslo_messaging

from scheduler_daemon.conf.config import Config
from scheduler_daemon.formats import typed
from scheduler_daemon.formats.python_values import plain_data
from scheduler_daemon.formats.request_spec import parse_spec
from scheduler_daemon.formats.wire_requests import as_invalid_request, spec_object
from scheduler_daemon.formats.wire_selections import parse_reply
from scheduler_daemon.messaging import transport
from scheduler_daemon.messaging.declarations import check_for_client
from scheduler_daemon.messaging.wire_errors import from_wire
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import SchedulerUnavailable
from scheduler_daemon.model.fields import Uuid, as_list
from scheduler_daemon.model.request import ReplyTo, RequestSpec
from scheduler_daemon.model.selection import Selection

_PUBLISH_RETRIES = 3
_GRACE_SECONDS = 5
_SENDER, _sequence = secrets.token_hex(8), itertools.count(1)  # shared by all of a process's clients


class SchedulerClient:
    """The client calls the daemon through the broker, and raises its errors as this package's classes.

    It is safe to share between threads. A call waits `timeout` seconds, by default `rpc_response_timeout`.
    To repeat a call safely, pass the same arguments and the same `context`.
    """

    def __init__(self, config: Config, *, timeout: float | timedelta | None = None) -> None:
        check_for_client(config)
        timeout = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        self._address = transport.broker_address(config)
        self._timeout = timeout or config.oslo.rpc_response_timeout
        self._transport = transport.rpc_transport(config)
        self._nova = oslo_messaging.get_rpc_client(
            self._transport,
            oslo_messaging.Target(topic=transport.TOPIC, version=transport.NOVA_API_VERSION),
            timeout=self._timeout,
            serializer=transport.ContextSerializer(),
            retry=_PUBLISH_RETRIES,
            transport_options=oslo_messaging.TransportOptions(at_least_once=True),
        )
        self._own = self._nova.prepare(namespace=transport.NAMESPACE, version="1.0")

    def select_destinations(
        self,
        spec: RequestSpec,
        instance_uuids: Iterable[str | UUID] | None,
        *,
        alternates: bool = True,
        context: Context | None = None,
    ) -> list[list[Selection]]:
        """Return each instance's claimed primary, then its alternates. With no UUIDs, claim nothing."""
        args = _select_arguments(spec, instance_uuids, alternates)
        return parse_reply(self._send(self._nova.call, context, "select_destinations", args))

    def cast_select_destinations(
        self,
        spec: RequestSpec,
        instance_uuids: Iterable[str | UUID],
        reply_to: ReplyTo | None = None,
        *,
        alternates: bool = True,
        context: Context | None = None,
    ) -> None:
        """Do not wait. The answer is cast to `reply_to`, where `parse_selections` reads it."""
        args = _select_arguments(spec, instance_uuids, alternates)
        if reply_to:
            args["reply_to"] = msgspec.to_builtins(_checked("reply_to", reply_to, ReplyTo))
        self._send(self._nova.cast, context, "select_destinations", args)

    def claim(
        self,
        spec: RequestSpec,
        instance_uuid: str | UUID,
        node_uuid: str | UUID,
        *,
        leads_group: bool = False,
        context: Context | None = None,
    ) -> bool:
        """Create, move or renew an instance's claim on one node. False leaves things as they were.

        With `leads_group`, it may leave its affinity group's host, and the caller moves the rest after it.
        """
        args = {
            "spec_obj": spec_object(_checked_spec(spec)),
            "instance_uuid": _checked("instance_uuid", instance_uuid, Uuid),
            "node_uuid": _checked("node_uuid", node_uuid, Uuid),
            **({"leads_group": True} if leads_group else {}),
        }
        return bool(self._send(self._own.call, context, "claim", args))

    def release(self, instance_uuids: Iterable[str | UUID], *, context: Context | None = None) -> None:
        """Drop these instances' pending claims."""
        self._send(self._own.call, context, "release", {"instance_uuids": _uuids(instance_uuids)})

    def close(self) -> None:
        # An idle reply listener takes seconds to notice; it finishes by itself.
        with suppress(TimeoutError):
            transport.with_timeout(0.1, self._transport.cleanup)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _send(self, send: Any, context: Context | None, method: str, args: dict[str, Any]) -> Any:
        # The process's id tells it from a forked copy, which would count on from the same number.
        sender = f"{_SENDER}-{os.getpid()}"
        context = _context(context) or Context()
        context = msgspec.structs.replace(context, sender=sender, sequence=next(_sequence))
        try:
            return transport.with_timeout(
                self._timeout + _GRACE_SECONDS, lambda: send(context, method, **args)
            )
        except oslo_messaging.RemoteError as error:
            raise from_wire(error) from None
        except oslo_messaging.MessageUndeliverable:
            problem = "has no queue for the scheduler; is scheduler-daemon running?"
        except oslo_messaging.MessagingTimeout:
            problem = f"brought no answer in {self._timeout:g} seconds; is scheduler-daemon running?"
        except (oslo_messaging.MessagingException, OSError):
            problem = "is unavailable"
        raise SchedulerUnavailable(f"The broker at {self._address} {problem}")


def _checked(name: str, value: object, kind: Any) -> Any:
    with as_invalid_request():
        return typed.parse(plain_data(value, (name,)), kind, (name,), source="json")


def _checked_spec(spec: object) -> RequestSpec:
    """Constructing a spec checks no types, and its parts may be dicts with a request file's keys."""
    with as_invalid_request():
        return parse_spec(plain_data(spec, ("spec_obj",)), ("spec_obj",), "json")


def _uuids(given: object) -> list[str]:
    return list(_checked("instance_uuids", as_list(given), list[Uuid]))


def _context(given: Any) -> Context | None:
    if given is None or isinstance(given, Context):
        return given
    values = given.to_dict() if hasattr(given, "to_dict") else given  # as oslo.context's has
    return Context.from_dict(_checked("context", values, dict[str, Any]))


def _select_arguments(
    spec: RequestSpec, instance_uuids: Iterable[str | UUID] | None, alternates: bool
) -> dict[str, Any]:
    spec, uuids = _checked_spec(spec), None if instance_uuids is None else _uuids(instance_uuids)
    if uuids and spec.instance_uuid is None:
        spec = msgspec.structs.replace(spec, instance_uuid=uuids[0], num_instances=len(uuids))
    return {
        "spec_obj": spec_object(spec),
        "instance_uuids": uuids,
        "return_objects": True,
        "return_alternates": bool(alternates),
    }
