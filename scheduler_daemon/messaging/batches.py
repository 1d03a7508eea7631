"""Sending notifications in batches. Like hooks.py, this reaches into oslo.messaging's private parts."""

from collections import deque
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any, NamedTuple

import amqp
from oslo_messaging._drivers.amqp import _add_unique_id, pack_context
from oslo_messaging.transport import NotificationTransport

from scheduler_daemon.messaging import frames


class _Message(NamedTuple):
    target: Any
    context: dict[str, Any]
    body: dict[str, Any]
    version: float


class BatchingTransport(NotificationTransport):  # type: ignore[misc]
    """Holds what a Notifier sends until `flush`, which waits for the broker once for each topic."""

    def __init__(self, transport: Any, on_drop: Callable[[int, str], None]) -> None:
        super().__init__(transport._driver)
        self._on_drop = on_drop
        self._held: dict[tuple[str, str], deque[_Message]] = {}  # by exchange and topic
        self._is_rabbit = self._driver._url.transport in ("rabbit", "kombu")  # and not kombu+memory
        self._channel: Any = None
        self._returned = 0
        self.abandoned: Container[str] = ()  # the topics whose messages are dropped

    @property
    def backlog(self) -> int:
        return sum(map(len, list(self._held.values())))

    def _send_notification(
        self, target: Any, ctxt: dict[str, Any], message: dict[str, Any], version: float, retry: object = None
    ) -> None:
        if target.topic in self.abandoned:
            self._on_drop(1, f"nothing consumes {target.topic}, which has reached [notifications] max_unread")
            return
        route = (self._driver._get_exchange(target), target.topic)
        self._held.setdefault(route, deque()).append(_Message(target, ctxt, message, version))

    def flush(self) -> None:
        """Waits while the broker is away. A topic that fails costs the others nothing."""
        for route, messages in self._held.items():
            try:
                while messages:
                    if self._is_rabbit:
                        self._send_together(route, messages)
                    if messages:
                        # The stock way also connects anew, and declares the topic's queue.
                        target, context, body, version = messages[0]
                        super()._send_notification(target, context, dict(body), version, retry=-1)
                        messages.popleft()
            except Exception as error:
                self._on_drop(len(messages), f"{route[1]}: {type(error).__name__}: {error}")
                messages.clear()

    def _send_together(self, route: tuple[str, str], messages: deque[_Message]) -> None:
        """One transaction. It leaves the messages only if the broker surely has none of them."""
        with self._driver._get_connection() as pooled, pooled.connection._connection_lock:
            link, committing = pooled.connection, False
            if link.kombu_compression or route not in link._declared_queues:
                return
            try:
                channel, self._returned = self._channel_beside(link.channel), 0
                with suppress(TimeoutError):
                    channel.connection.drain_events(timeout=0)  # a dead link must show before the commit
                frames.publish(channel, *route, map(_packed, messages), mandatory=True)
                committing = True
                channel.tx_commit()
            except (OSError, amqp.AMQPError) as error:
                self._channel = None
                link._declared_queues.clear()
                link._declared_exchanges.clear()
                if committing:
                    self._on_drop(len(messages), f"{route[1]}: the broker did not confirm them: {error}")
                    messages.clear()
                return
            if self._returned:
                link._declared_queues.discard(route)  # someone has deleted the queue
            if self._returned < len(messages):
                messages.clear()
                if self._returned:
                    self._on_drop(self._returned, f"{route[1]}: its queue was deleted")

    def _channel_beside(self, stock: Any) -> Any:
        """The stock channel confirms each message, and a channel cannot do both."""
        if stock is None or stock.connection is None:
            raise amqp.RecoverableConnectionError("the connection is closed")
        if self._channel is None or self._channel.connection is not stock.connection:
            self._channel = stock.connection.channel()
            self._channel.events["basic_return"].add(self._note_return)
            self._channel.tx_select()
        return self._channel

    def _note_return(self, *details: object) -> None:
        self._returned += 1


def _packed(message: _Message) -> dict[str, Any]:
    body = dict(message.body)
    _add_unique_id(body)
    pack_context(body, message.context)
    return frames.enveloped(body) if message.version == 2.0 else body
