"""Sending notifications in batches. Like hooks.py, this reaches into oslo.messaging's private parts."""

from collections import deque
from itertools import takewhile
from typing import Any, NamedTuple

import amqp
import msgspec
from oslo_messaging._drivers.amqp import _add_unique_id, pack_context
from oslo_messaging._drivers.common import serialize_msg
from oslo_messaging.transport import NotificationTransport

_PERSISTENT = 2


class _Message(NamedTuple):
    target: Any
    context: dict[str, Any]
    body: dict[str, Any]
    version: float


class BatchingTransport(NotificationTransport):  # type: ignore[misc]
    """Holds what a Notifier sends until `flush`, which waits for the broker once, not for each message."""

    def __init__(self, transport: Any) -> None:
        super().__init__(transport._driver)
        self.held: deque[_Message] = deque()
        self._is_rabbit = self._driver._url.transport in ("rabbit", "kombu")  # and not kombu+memory
        self._channel: Any = None

    def _send_notification(
        self, target: Any, ctxt: dict[str, Any], message: dict[str, Any], version: float, retry: object = None
    ) -> None:
        self.held.append(_Message(target, ctxt, message, version))

    def flush(self) -> int:
        """Waits while the broker is away. Returns how many messages it may not have taken."""
        unsure = 0
        while self.held:
            unsure += self._send_together() if self._is_rabbit else 0
            if self.held:
                # The stock way also connects anew, and declares the topic's queue.
                target, context, body, version = self.held.popleft()
                super()._send_notification(target, context, dict(body), version, retry=-1)
        return unsure

    def _send_together(self) -> int:
        """One transaction, for as many messages as have queues that the connection has declared."""
        with self._driver._get_connection() as pooled, pooled.connection._connection_lock:
            link, committing = pooled.connection, False
            ready = list(takewhile(lambda each: self._route(each) in link._declared_queues, self.held))
            if link.kombu_compression or not ready:
                return 0
            try:
                channel = self._channel_beside(link.channel)
                for message in ready:
                    channel._basic_publish(_packed(message), *self._route(message))
                committing = True  # from here on, sending them again could deliver them twice
                for _ in ready:
                    self.held.popleft()
                channel.tx_commit()
            except (OSError, amqp.AMQPError):
                self._channel = None
                link._declared_queues.clear()
                link._declared_exchanges.clear()
                return len(ready) if committing else 0
        return 0

    def _route(self, message: _Message) -> tuple[str, str]:
        return self._driver._get_exchange(message.target), message.target.topic

    def _channel_beside(self, stock: Any) -> Any:
        """The stock channel confirms each message, and a channel cannot do both."""
        if stock.connection is None:
            raise amqp.RecoverableConnectionError("the connection is closed")
        if self._channel is None or self._channel.connection is not stock.connection:
            self._channel = stock.connection.channel()
            self._channel.tx_select()
        return self._channel


def _packed(message: _Message) -> Any:
    body = dict(message.body)
    _add_unique_id(body)
    pack_context(body, message.context)
    return amqp.Message(
        msgspec.json.encode(serialize_msg(body) if message.version == 2.0 else body),
        content_type="application/json",
        content_encoding="utf-8",
        application_headers={},
        delivery_mode=_PERSISTENT,
        priority=0,
    )
