import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import oslo_messaging
from oslo_context.context import RequestContext
from oslo_messaging.rpc.dispatcher import ExpectedException

from scheduler_daemon.formats import wire_requests
from scheduler_daemon.formats.wire_requests import as_invalid_request, parse_argument
from scheduler_daemon.formats.wire_selections import reply_data
from scheduler_daemon.messaging.hooks import MESSAGE_ID
from scheduler_daemon.messaging.transport import NAMESPACE, NOVA_API_VERSION, TOPIC, ContextSerializer
from scheduler_daemon.messaging.wire_errors import to_wire
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import InvalidRequest, SchedulerError, as_scheduler_error
from scheduler_daemon.model.fields import Name
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.request import ReplyTo, RequestSpec, SelectCall
from scheduler_daemon.model.selection import Selection
from scheduler_daemon.model.text import printable

LOG = logging.getLogger(__name__)


class Scheduler(Protocol):
    def select(self, context: Context, call: SelectCall) -> list[list[Selection]]: ...
    def note_malformed(
        self, context: Context, error: InvalidRequest, instance_uuids: list[str] | None
    ) -> None: ...
    def public_error(self, error: SchedulerError) -> SchedulerError: ...
    def claim(
        self, context: Context, spec: RequestSpec, instance_uuid: str, node_uuid: str, leads_group: bool
    ) -> bool: ...
    def release(self, context: Context, instance_uuids: list[str]) -> None: ...
    def note_instances_changed(self, host: str) -> None: ...
    def change_aggregates(
        self, aggregates: list[Aggregate], cast_id: str | None, *, delete: bool
    ) -> None: ...


@contextmanager
def _serving(wire_context: dict[str, Any], *, logs_refusal: bool = False) -> Iterator[Context]:
    """Put the request's id on this thread's log lines, and send errors in the form that callers know."""
    context = Context.from_dict(wire_context)
    RequestContext(
        request_id=context.request_id,
        global_request_id=context.global_request_id,
        user_id=context.user_id,
        project_id=context.project_id,
    )
    try:
        with as_invalid_request():
            yield context
        return
    except SchedulerError as error:
        if logs_refusal and isinstance(error, InvalidRequest):
            LOG.warning("Refused a request: %s", printable(str(error)))
        failure = to_wire(error)
    try:
        raise failure from None
    except Exception:
        raise ExpectedException() from None


class NovaEndpoint:
    """This serves Nova's scheduler API. It accepts unknown arguments, as a newer conductor may send some."""

    target = oslo_messaging.Target(version=NOVA_API_VERSION)

    def __init__(self, scheduler: Scheduler, transport: Any) -> None:
        self._scheduler = scheduler
        self._transport = transport

    def select_destinations(self, wire_context: dict[str, Any], /, **args: Any) -> list[Any]:
        with _serving(wire_context) as context:
            answer: Callable[..., None] = _nowhere
            try:
                with self._noting_malformed(context, args):
                    if args.get("reply_to") is not None:
                        answer = self._answerer(context, args)
                    call = wire_requests.parse_select_call(args)
                reply = reply_data(self._scheduler.select(context, call), as_objects=call.return_objects)
            except Exception as error:
                if not isinstance(error, SchedulerError):
                    LOG.exception("Unexpected failure")
                public = self._scheduler.public_error(as_scheduler_error(error))
                answer("scheduling_failed", reason=str(public))
                raise public from None
            answer("destinations_selected", selections=reply)
            return reply

    @contextmanager
    def _noting_malformed(self, context: Context, args: dict[str, Any]) -> Iterator[None]:
        try:
            with as_invalid_request():
                yield
        except InvalidRequest as error:
            self._scheduler.note_malformed(context, error, _instances_named(args))
            raise

    def _answerer(self, context: Context, args: dict[str, Any]) -> Callable[..., None]:
        reply_to = parse_argument(args, "reply_to", ReplyTo)
        target = oslo_messaging.Target(topic=reply_to.topic, server=reply_to.server or None, version="1.0")
        client = oslo_messaging.get_rpc_client(self._transport, target, serializer=ContextSerializer())
        uuids = _instances_named(args)

        def answer(method: str, **outcome: Any) -> None:
            try:
                client.cast(context, method, instance_uuids=uuids, **outcome)
            except Exception as error:
                LOG.error(
                    "Could not send %s to %r; its claims end with their lease: %s",
                    method,
                    reply_to.topic,
                    error,
                )

        return answer

    def update_aggregates(self, wire_context: dict[str, Any], /, **args: Any) -> None:
        self._change_aggregates(wire_context, args, "aggregates", delete=False)

    def delete_aggregate(self, wire_context: dict[str, Any], /, **args: Any) -> None:
        self._change_aggregates(wire_context, args, "aggregate", delete=True)

    def _change_aggregates(
        self, wire_context: dict[str, Any], args: dict[str, Any], name: str, delete: bool
    ) -> None:
        with _serving(wire_context):
            try:
                with as_invalid_request():
                    aggregates = wire_requests.parse_aggregates(args, name)
            except InvalidRequest as error:
                LOG.error("Ignoring a change of aggregates: %s", error)  # a cast has no caller to tell
                raise
            self._scheduler.change_aggregates(aggregates, wire_context.get(MESSAGE_ID), delete=delete)

    def update_instance_info(self, wire_context: dict[str, Any], /, **args: Any) -> None:
        """Have the host read again. These casts miss too many events to track instances by."""
        with _serving(wire_context):
            self._scheduler.note_instances_changed(parse_argument(args, "host_name", Name))

    delete_instance_info = update_instance_info

    def sync_instance_info(self, wire_context: dict[str, Any], /, **args: Any) -> None:
        """Every compute sends this from a timer, so it is no sign of a change."""


class BaseApiEndpoint:
    """Every service of Nova's answers these, and health probes call them."""

    target = oslo_messaging.Target(namespace="baseapi", version="1.1")

    def ping(self, wire_context: dict[str, Any], /, **args: Any) -> dict[str, Any]:
        return {"service": TOPIC, "arg": args.get("arg")}

    def get_backdoor_port(self, wire_context: dict[str, Any], /, **args: Any) -> None:
        """There is no backdoor."""


def _instances_named(args: dict[str, Any]) -> list[str] | None:
    """Return the instances of a request that may be malformed, as the caller wrote them."""
    uuids = args.get("instance_uuids")
    return uuids if isinstance(uuids, list) and all(isinstance(uuid, str) for uuid in uuids) else None


def _nowhere(method: str, **outcome: Any) -> None:
    """The request has no `reply_to`."""


class ClaimsEndpoint:
    target = oslo_messaging.Target(namespace=NAMESPACE, version="1.0")

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def claim(self, wire_context: dict[str, Any], /, **args: Any) -> bool:
        with _serving(wire_context, logs_refusal=True) as context:
            given = wire_requests.parse_arguments(args, wire_requests.ClaimArguments)
            spec, instance, node = (
                wire_requests.parse_spec_argument(args),
                given.instance_uuid.lower(),
                given.node_uuid.lower(),
            )
            return self._scheduler.claim(context, spec, instance, node, given.leads_group)

    def release(self, wire_context: dict[str, Any], /, **args: Any) -> None:
        with _serving(wire_context, logs_refusal=True) as context:
            uuids = wire_requests.parse_arguments(args, wire_requests.ReleaseArguments).instance_uuids
            self._scheduler.release(context, [uuid.lower() for uuid in uuids])
