"""Casts that are taken while Redis is away wait in a durable queue in the broker."""

from collections.abc import Callable
from typing import Any

import amqp

from scheduler_daemon.conf.config import Config
from scheduler_daemon.messaging import transport
from scheduler_daemon.messaging.hooks import kombu_connection

_BROKER_SECONDS = 10


class ParkedCasts:
    """Every worker of one store shares the queue, so another can finish what a stopped one had taken."""

    def __init__(self, config: Config, rpc_transport: Any) -> None:
        self._transport, self._address = rpc_transport, transport.broker_address(config)
        self._name = f"{transport.NAMESPACE}.parked.{config.settings.store.key_prefix}"[:120]

    def put(self, body: bytes) -> None:
        def publish() -> None:
            with kombu_connection(self._transport) as connection:
                connection.default_channel.queue_declare(self._name, durable=True, auto_delete=False)
                connection.Producer().publish(body, routing_key=self._name, delivery_mode="persistent")

        transport.ask_broker(self._address, _BROKER_SECONDS, publish)

    def take_all(self, apply: Callable[[bytes], None]) -> None:
        """Pass each cast to `apply`, oldest first. One for which it raises stays in the queue."""

        def take() -> None:
            with kombu_connection(self._transport) as connection:
                channel = connection.default_channel
                try:
                    channel.queue_declare(self._name, passive=True)
                except amqp.ChannelError:
                    return  # nothing has ever been parked
                while message := channel.basic_get(self._name):
                    apply(message.body)
                    channel.basic_ack(message.delivery_tag)

        transport.ask_broker(self._address, _BROKER_SECONDS, take)
