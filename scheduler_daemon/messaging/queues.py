"""How many messages wait in the broker, and who takes them."""

from typing import NamedTuple

import amqp

from scheduler_daemon.conf.config import Config
from scheduler_daemon.messaging import transport
from scheduler_daemon.messaging.hooks import kombu_connection


class QueueState(NamedTuple):
    messages: int
    consumers: int


def queue_states(config: Config, seconds: float) -> dict[str, QueueState]:
    """The queue of requests and those of notifications, as far as they exist."""
    topics = [
        *config.oslo.oslo_messaging_notifications.topics,
        *config.settings.notifications.versioned_notifications_topics,
    ]
    notifications = [f"{topic}.{priority}" for topic in topics for priority in ("info", "warn", "error")]
    requests_link, notifications_link = (
        transport.rpc_transport(config),
        transport.notification_transport(config),
    )
    return transport.ask_broker(
        transport.broker_address(config),
        seconds,
        lambda: _states(requests_link, [transport.TOPIC]) | _states(notifications_link, notifications),
    )


def _states(link: object, names: list[str]) -> dict[str, QueueState]:
    states = {}
    with kombu_connection(link) as connection:
        for name in names:
            try:
                states[name] = QueueState(*connection.channel().queue_declare(name, passive=True)[1:])
            except amqp.ChannelError:
                continue  # nobody has declared it
    return states
