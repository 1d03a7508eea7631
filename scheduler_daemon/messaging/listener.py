from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self

import oslo_messaging
from msgspec import Struct

from scheduler_daemon.conf.config import Config
from scheduler_daemon.messaging import transport
from scheduler_daemon.messaging.copies import CopyReader
from scheduler_daemon.messaging.declarations import check_for_listener
from scheduler_daemon.messaging.hooks import poll_often
from scheduler_daemon.messaging.queues import notification_queues
from scheduler_daemon.model.errors import InvalidInput


class Notification(Struct, frozen=True):
    event_type: str
    priority: str
    publisher_id: str
    request_id: str | None
    timestamp: str
    payload: Any


def _unpacked(message: dict[str, Any]) -> Notification:
    keys = ("event_type", "priority", "publisher_id", "_context_request_id", "timestamp", "payload")
    values: list[Any] = [message.get(key) for key in keys]
    return Notification(*values)


class _Endpoint:
    def __init__(self, receive: Callable[[Notification], object]) -> None:
        def handle(priority: str, context: Any, publisher: str, event: str, payload: Any, about: Any) -> None:
            receive(
                Notification(
                    event, priority, publisher, context.get("request_id"), about["timestamp"], payload
                )
            )

        self.info, self.warn, self.error = (partial(handle, each) for each in ("INFO", "WARN", "ERROR"))


class NotificationListener:
    """A listener calls `receive` for each notification on the configured topics, from its own thread.

    Listeners without a `pool` share the topics' queues, so each message reaches one of them. A pool gets
    copies in a queue of that name, which goes on filling when nobody listens. With `copies`, it gets copies
    for as long as it listens, and leaves nothing behind.
    """

    def __init__(
        self,
        config: Config,
        receive: Callable[[Notification], object],
        *,
        pool: str | None = None,
        copies: bool = False,
    ) -> None:
        if copies and transport.broker_url(config, for_notifications=True).transport == "kafka":
            raise InvalidInput("Kafka has no queue that goes with its reader; name a pool to get copies")
        if copies:
            transport.check_broker(config, for_notifications=True)
        else:
            check_for_listener(config, pool)
        self._copies = CopyReader(config, lambda message: receive(_unpacked(message))) if copies else None
        if self._copies:
            return
        topics = dict.fromkeys(name.rpartition(".")[0] for name in notification_queues(config))
        targets = [oslo_messaging.Target(topic=topic) for topic in topics]
        self._transport = transport.notification_transport(config)
        self._server = oslo_messaging.get_notification_listener(
            self._transport, targets, [_Endpoint(receive)], pool=pool
        )
        self._server.start(override_pool_size=1)
        poll_often(self._server.listener)

    def close(self) -> None:
        def stop() -> None:
            self._server.stop()
            self._server.wait()
            self._transport.cleanup()

        with suppress(TimeoutError):
            transport.with_timeout(10, self._copies.close if self._copies else stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
