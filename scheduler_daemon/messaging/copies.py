"""Copies of notifications come through a queue that the broker deletes when its reader has gone."""

import json
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import amqp

from scheduler_daemon.conf.config import Config
from scheduler_daemon.messaging import transport
from scheduler_daemon.messaging.hooks import kombu_connection
from scheduler_daemon.messaging.queues import notification_queues
from scheduler_daemon.model.errors import SchedulerUnavailable

LOG = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_START_SECONDS = 10


class CopyReader:
    """This calls `receive` with each notification as oslo.messaging packed it, from its own thread."""

    def __init__(self, config: Config, receive: Callable[[dict[str, Any]], object]) -> None:
        self._config, self._receive = config, receive
        self._transport = transport.notification_transport(config)
        self._is_bound, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._read_until_closed, name="copies", daemon=True)
        self._thread.start()
        if not self._is_bound.wait(_START_SECONDS):
            self.close()
            raise SchedulerUnavailable("The broker did not let this user bind a queue for notifications")

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_START_SECONDS)
        self._transport.cleanup()

    def _read_until_closed(self) -> None:
        while not self._closing.is_set():
            try:
                with kombu_connection(self._transport) as connection:
                    self._read(connection)
            except Exception as error:
                LOG.warning("Missing notifications while the broker is away: %s", type(error).__name__)
                self._closing.wait(1)

    def _read(self, connection: Any) -> None:
        exchange, rabbit = self._config.oslo.control_exchange, self._config.oslo.oslo_messaging_rabbit
        with suppress(amqp.PreconditionFailed):  # someone has declared it otherwise
            durable = rabbit.amqp_durable_queues or rabbit.rabbit_quorum_queue
            connection.channel().exchange_declare(
                exchange, "topic", durable=durable, auto_delete=rabbit.amqp_auto_delete
            )
        channel = connection.channel()
        queue = channel.queue_declare(exclusive=True).queue
        for topic in notification_queues(self._config):
            channel.queue_bind(queue, exchange, topic)
        channel.basic_consume(queue, no_ack=True, callback=self._unpack)
        self._is_bound.set()
        while not self._closing.is_set():
            with suppress(TimeoutError):
                connection.drain_events(timeout=_POLL_SECONDS)

    def _unpack(self, message: Any) -> None:
        body = json.loads(message.body)
        self._receive(json.loads(body["oslo.message"]) if "oslo.message" in body else body)
