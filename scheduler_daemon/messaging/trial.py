"""oslo.messaging reads most options only when it uses them, so they are tried on a broker in memory."""

import os
import ssl
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import oslo_messaging
from kombu import compression
from oslo_concurrency import lockutils
from oslo_config import cfg

from scheduler_daemon.conf.config import Config
from scheduler_daemon.formats.typed import suggestion
from scheduler_daemon.messaging import hooks, transport
from scheduler_daemon.messaging.notifications import Notifiers
from scheduler_daemon.messaging.queues import notification_queues
from scheduler_daemon.model.errors import InvalidInput

_SHORT = range(1 << 16)  # AMQP's type for these numbers
_MOST_THREADS = 4096
_TEN_YEARS = 315_360_000  # seconds
_LONGEST_NAME = 255  # bytes


class _Endpoint:
    def ping(self, context: object) -> None:
        """Answer a call."""


def try_messaging(config: Config) -> None:
    """Raise if the options cannot carry a call or a notification. Run it in a process that is thrown away."""
    link = transport.rpc_transport(config, _in_memory(transport.broker_url(config)))
    _check_rabbit(config, link)
    for section, key in (
        ("oslo_messaging_metrics", "metrics_enabled"),
        ("oslo_messaging_tracing", "tracing_enabled"),
    ):
        if section in config.oslo:
            config.oslo.set_override(key, False, section)  # a trial is not for their collectors
    target = oslo_messaging.Target(topic=transport.TOPIC, server=config.settings.general.host)
    oslo_messaging.get_rpc_server(link, target, [_Endpoint()], server_cls=hooks.PacedServer).start()
    oslo_messaging.get_rpc_client(link, target, retry=0).cast({}, "ping")

    known = entry_points(group="oslo.messaging.notify.drivers").names
    for driver in {*config.oslo.oslo_messaging_notifications.driver} - {"", *known}:
        raise InvalidInput(f"there is no driver {driver!r}{suggestion(driver, known)}")
    link = transport.notification_transport(
        config, _in_memory(transport.broker_url(config, for_notifications=True))
    )
    _check_rabbit(config, link)
    Notifiers(config, link)
    hooks.make_kafka_client(link)


def _in_memory(url: Any) -> Any:
    if url.transport in ("rabbit", "kombu"):
        return oslo_messaging.TransportURL(url.conf, "kombu+memory", query=url.query)
    return url


def _check_rabbit(config: Config, link: Any) -> None:
    """Check what would fail only on a real broker, or only later."""
    if not hooks.is_amqp(link):
        return
    options = hooks.rabbit_options(link)
    for problem in _refusals(config, options):
        raise InvalidInput(problem)
    if options.ssl:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if options.ssl_ca_file:
            context.load_verify_locations(options.ssl_ca_file)
        if options.ssl_cert_file:
            context.load_cert_chain(options.ssl_cert_file, options.ssl_key_file or None, password="")
    if options.use_queue_manager:
        folder = Path(lockutils.get_lock_path(cfg.CONF) or "")
        nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InvalidInput(f"cannot write in [oslo_concurrency] lock_path, {folder}")
        if "/" in options.hostname + options.processname:
            raise InvalidInput("the name of a queue's counter may not hold a /")
        hooks.stop_counting_queues()  # or a running daemon's counter would be set back
    hooks.connect_once(link, 0)


def _refusals(config: Config, options: Any) -> Iterator[str]:
    exchange = config.oslo.control_exchange
    if not 0 < config.oslo.executor_thread_pool_size <= _MOST_THREADS:
        yield f"expected a number of threads from 1 to {_MOST_THREADS}"
    if options.heartbeat_rate <= 0:
        yield "expected a whole number, 1 or more"
    if options.kombu_missing_consumer_retry_timeout < 0:
        yield "expected a number of seconds, 0 or more"
    if options.kombu_compression:
        try:
            compression.get_encoder(options.kombu_compression)  # type: ignore[no-untyped-call]
        except KeyError:
            yield "kombu has no such compression; try gzip"
    if options.rabbit_quorum_queue and options.amqp_auto_delete:
        yield "RabbitMQ does not delete a quorum queue automatically"
    if (
        max(options.rabbit_qos_prefetch_count, 0) not in _SHORT
        or options.heartbeat_timeout_threshold not in _SHORT
    ):
        yield f"expected a whole number from 0 to {_SHORT[-1]}"
    if min(
        options.rabbit_quorum_delivery_limit,
        options.rabbit_quorum_max_memory_length,
        options.rabbit_quorum_max_memory_bytes,
    ) < 0 and (options.rabbit_quorum_queue or options.rabbit_transient_quorum_queue):
        yield "expected a whole number, 0 or more"
    if options.rabbit_transient_queues_ttl > _TEN_YEARS:
        yield "RabbitMQ keeps an unused queue for ten years at most"
    if exchange.startswith("amq.") and exchange != "amq.topic":
        yield "RabbitMQ keeps names that start with amq. for itself"
    names = [exchange, f"{transport.TOPIC}.{config.settings.general.host}", *notification_queues(config)]
    if max(len(name.encode()) for name in names) > _LONGEST_NAME:
        yield f"the name of an exchange or a queue has at most {_LONGEST_NAME} bytes"
