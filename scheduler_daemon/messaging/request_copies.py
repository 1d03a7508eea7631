"""A shadow gets a copy of each request, through a queue of its own on the scheduler's routing key."""

import json
import logging
import secrets
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

import amqp
from kombu.entity import Queue
from kombu.messaging import Consumer

from scheduler_daemon.conf.config import Config
from scheduler_daemon.formats.wire_requests import as_invalid_request, parse_select_call
from scheduler_daemon.messaging.hooks import kombu_connection, queues_as_declared
from scheduler_daemon.messaging.transport import TOPIC, rpc_transport
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.text import mask_passwords, printable

LOG = logging.getLogger(__name__)

_MOST_WAITING = 1000
_LIMITS = {
    "x-message-ttl": 30_000,  # a copy holds its caller's token
    "x-expires": 60_000,
    "x-max-length": _MOST_WAITING,
    "x-overflow": "drop-head",  # a queue that refused a copy would fail the caller's own publish
}
_HEARTBEAT_SECONDS = 15  # so that the broker drops the queue of a shadow that hangs
_POLL_SECONDS, _RETRY_SECONDS = 0.25, 1.0
_CONTEXT = "_context_"


class RequestCopy(NamedTuple):
    arrived: float  # by the monotonic clock
    context: Context  # which has no token
    call: SelectCall | InvalidRequest


class RequestCopies:
    """The queue is exclusive, so the broker deletes it when its connection ends, however that happens."""

    def __init__(self, config: Config) -> None:
        self._config, self._transport = config, rpc_transport(config)
        self._waiting, self._arrival = deque[RequestCopy](maxlen=_MOST_WAITING), threading.Condition()
        self._stopping, self.is_consuming = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="copies", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(2 * _RETRY_SECONDS)

    def take(self, seconds: float) -> RequestCopy | None:
        with self._arrival:
            return self._waiting.popleft() if self._arrival.wait_for(lambda: self._waiting, seconds) else None

    def waiting(self) -> list[SelectCall]:
        with self._arrival:
            return [each.call for each in self._waiting if isinstance(each.call, SelectCall)]

    def _run(self) -> None:
        has_told = False
        while not self._stopping.is_set():
            try:
                self._consume()
            except Exception as error:
                if self.is_consuming or not has_told:
                    LOG.warning("Cannot get copies of requests: %s", printable(mask_passwords(str(error))))
                self.is_consuming, has_told = False, True
                self._stopping.wait(_RETRY_SECONDS)

    def _consume(self) -> None:
        (served,) = queues_as_declared(self._transport, self._config.oslo.control_exchange, [TOPIC])
        with kombu_connection(self._transport, _HEARTBEAT_SECONDS) as connection:
            try:
                served.exchange(connection.channel()).declare(passive=True)
            except amqp.NotFound:
                served.exchange(connection.channel()).declare()
            name = f"scheduler_shadow.{self._config.settings.general.host[:200]}.{secrets.token_hex(4)}"
            queue: Any = Queue(name, durable=False, exclusive=True, queue_arguments=_LIMITS)  # type: ignore[no-untyped-call]
            queue = queue(channel := connection.channel())
            queue.queue_declare()
            queue.bind_to(served.exchange.name, TOPIC)
            consumer: Any = Consumer(  # type: ignore[no-untyped-call]
                channel, [queue], auto_declare=False, on_message=self._receive, prefetch_count=1
            )
            consumer.consume()
            self.is_consuming = True
            while not self._stopping.is_set():
                with suppress(TimeoutError):
                    connection.drain_events(timeout=_POLL_SECONDS)
                connection.heartbeat_check()

    def _receive(self, message: Any) -> None:
        message.ack()
        if copy := _copy_of(message.body):
            with self._arrival:
                self._waiting.append(copy)
                self._arrival.notify()


def _copy_of(body: bytes | str) -> RequestCopy | None:
    """Return the request in a message, unless it is for another method or no server could read it."""
    arrived = time.monotonic()
    try:
        envelope = json.loads(body)
        message = json.loads(envelope["oslo.message"]) if "oslo.message" in envelope else envelope
        if message["method"] != "select_destinations" or message.get("namespace"):
            return None
        arguments = dict(message["args"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    context = Context.from_dict(
        {key.removeprefix(_CONTEXT): each for key, each in message.items() if key.startswith(_CONTEXT)}
    )
    try:
        with as_invalid_request():
            return RequestCopy(arrived, context, parse_select_call(arguments))
    except InvalidRequest as error:
        return RequestCopy(arrived, context, InvalidRequest(str(error)))  # its frames hold the whole message
