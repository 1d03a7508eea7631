import uuid
from typing import NamedTuple

import amqp

from scheduler_daemon.conf.config import Config
from scheduler_daemon.messaging import transport
from scheduler_daemon.messaging.hooks import is_amqp, kombu_connection


class QueueState(NamedTuple):
    messages: int
    consumers: int


def notification_queues(config: Config) -> list[str]:
    """Return the queues of the topics in use. Each has the name of the routing key that fills it."""
    options = config.settings.notifications
    topics = (
        [] if options.notification_format == "versioned" else config.oslo.oslo_messaging_notifications.topics
    )
    if options.notification_format != "unversioned":
        topics = [*topics, *options.versioned_notifications_topics]
    return [f"{topic}.{priority}" for topic in topics for priority in ("info", "warn", "error")]


def abandoned_queues(config: Config, link: object) -> set[str]:
    """Return the notification queues that have no consumer and have reached `max_unread`."""
    most = config.settings.notifications.max_unread
    states = _states(link, notification_queues(config))
    return {name for name, state in states.items() if state.messages >= most and not state.consumers}


def broker_state(config: Config, seconds: float) -> tuple[dict[str, QueueState], bool]:
    """Return the existing queues of requests and notifications, and whether publishers are blocked."""
    notifications = notification_queues(config)
    requests_link = transport.rpc_transport(config)
    notifications_link = transport.notification_transport(config)
    states = transport.ask_broker(
        transport.broker_address(config),
        seconds,
        lambda: _states(requests_link, [transport.TOPIC]) | _states(notifications_link, notifications),
    )
    try:
        transport.with_timeout(seconds, lambda: _publish_to_nobody(requests_link))
    except (OSError, amqp.AMQPError):
        return states, True
    return states, False


def _publish_to_nobody(link: object) -> None:
    with kombu_connection(link) as connection:
        connection.channel().basic_publish(amqp.Message(b""), routing_key=f"nobody-{uuid.uuid4()}")


def _states(link: object, names: list[str]) -> dict[str, QueueState]:
    states: dict[str, QueueState] = {}
    if not is_amqp(link):
        return states
    with kombu_connection(link) as connection:
        for name in names:
            try:
                states[name] = QueueState(*connection.channel().queue_declare(name, passive=True)[1:])
            except amqp.ChannelError:
                continue  # nobody has declared it
    return states
