"""RabbitMQ keeps a queue or an exchange as it was first declared, and refuses any other declaration.

oslo.messaging would then try again for ever, so each user of the broker looks first.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import amqp

from scheduler_daemon.conf.config import Config
from scheduler_daemon.messaging.hooks import is_amqp, kombu_connection, queues_as_declared
from scheduler_daemon.messaging.queues import notification_queues
from scheduler_daemon.messaging.transport import TOPIC, check_broker
from scheduler_daemon.model.errors import InvalidInput

_OPTIONS = {
    "durable": "rabbit_quorum_queue, rabbit_transient_quorum_queue and amqp_durable_queues",
    "x-queue-type": "rabbit_quorum_queue and rabbit_stream_fanout",
    "auto_delete": "amqp_auto_delete",
}


def check_for_workers(config: Config) -> None:
    """Raise unless a broker answers, and holds nothing that conflicts with the workers' queues."""
    topics = [TOPIC, f"{TOPIC}.{config.settings.general.host}"]

    def check(link: Any) -> None:
        try:
            _check(config, link, topics, fanout=TOPIC)
        except InvalidInput:
            # The remedy is an outage, so it should list all that is in the way.
            _check(config, link, [*topics, *notification_queues(config)], fanout=TOPIC)
            raise

    check_broker(config, check)


def check_for_notifier(config: Config) -> None:
    topics = notification_queues(config)
    check_broker(config, lambda link: _check(config, link, topics), for_notifications=True)


def check_for_listener(config: Config, pool: str | None) -> None:
    topics = [pool] if pool else notification_queues(config)
    check_broker(config, lambda link: _check(config, link, topics, lenient=True), for_notifications=True)


def check_for_client(config: Config) -> None:
    def check(link: Any) -> None:
        if is_amqp(link):
            (queue,) = queues_as_declared(link, config.oslo.control_exchange, [TOPIC])
            _refuse_conflicts(link, [queue.exchange], lenient=True)

    check_broker(config, check)


def _check(config: Config, link: Any, topics: list[str], fanout: str = "", *, lenient: bool = False) -> None:
    lenient |= config.settings.in_nova_cloud  # the exchange is the whole cloud's, and Nova runs on as it is
    if topics and is_amqp(link):
        queues = queues_as_declared(link, config.oslo.control_exchange, topics, fanout)
        exchanges = {queue.exchange.name: queue.exchange for queue in queues}
        is_quorum = any("x-queue-type" in queue.queue_arguments for queue in queues[: len(topics)])
        _refuse_conflicts(link, [*exchanges.values(), *queues], lenient=lenient and not is_quorum)


def _refuse_conflicts(link: Any, entities: list[Any], *, lenient: bool) -> None:
    """With `lenient`, what is not durable may stand for what should be, as oslo.messaging lets it."""
    with kombu_connection(link) as connection:
        conflicts = dict(_conflicts(connection, entities, lenient))
    if conflicts:
        cause = next(iter(conflicts.values()))
        argument = re.search(r"inequivalent arg '(.*?)'", cause)
        raise InvalidInput(
            f"The broker already has the {', the '.join(conflicts)}, declared with other options ({cause})."
            f" Either set {_OPTIONS.get(argument[1] if argument else '', 'the options of queues')} under"
            " [oslo_messaging_rabbit] as they were; or stop every service that uses these, delete them, and"
            " give all the same options; or use a new virtual host"
        )


def _conflicts(connection: Any, entities: list[Any], lenient: bool) -> Iterator[tuple[str, str]]:
    for entity in entities:
        kind = type(entity).__name__.lower()
        declare = "queue_declare" if kind == "queue" else "declare"
        try:
            bound = entity(connection.channel())
            getattr(bound, declare)(passive=True)
            getattr(bound, declare)()
        except amqp.PreconditionFailed as error:
            if not (lenient and entity.durable and "'durable'" in error.reply_text):
                yield f"{kind} {entity.name}", error.reply_text.removeprefix("PRECONDITION_FAILED - ")
        except amqp.ChannelError:
            continue  # it does not exist yet, or this user may not declare it


def declare_request_queue(config: Config, link: Any) -> None:
    """Without its queue, the broker would drop the requests that come before any worker listens."""
    (queue,) = queues_as_declared(link, config.oslo.control_exchange, [TOPIC])
    queue.routing_key = TOPIC
    with kombu_connection(link) as connection, suppress(amqp.ChannelError):  # it is there, with other options
        queue(connection.channel()).declare()


def delete_queue_if_unused(link: Any, name: str) -> None:
    with kombu_connection(link) as connection:
        channel = connection.channel()
        # Quorum queues refuse the broker's own `if_unused`.
        if not channel.queue_declare(name, passive=True).consumer_count:
            channel.queue_delete(name)
