import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any, TypeVar

import oslo_messaging
import psutil
from oslo_concurrency import lockutils

from scheduler_daemon.conf.config import Config
from scheduler_daemon.messaging.hooks import connect_once, is_amqp, prefer_live_brokers, rabbit_options
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import InvalidInput, SchedulerUnavailable
from scheduler_daemon.model.text import mask_passwords

T = TypeVar("T")

TOPIC = "scheduler"
NOVA_API_VERSION = "4.5"
NAMESPACE = "scheduler_daemon"

_CONNECT_SECONDS = 8
_KAFKA_SECONDS, _KAFKA_PORT = 3, 9092
_SEMICOLON_AFTER_A_HOST = re.compile(r"@[\w.-]+:[0-9]+;|@[\w.-]+;[^@:]*:[^@]*@|;[^@?]*$")
_QUEUE_COUNTERS = "/dev/shm"  # where oslo.messaging keeps them
_BAD_URL = "transport_url is not valid; expected rabbit://USER:PASSWORD@HOST:PORT/VHOST"


class ContextSerializer(oslo_messaging.NoOpSerializer):  # type: ignore[misc]
    def serialize_context(self, context: Context) -> dict[str, Any]:
        return context.to_dict()


def rpc_transport(config: Config, url: Any = None) -> Any:
    return _transport(oslo_messaging.get_rpc_transport, config, url or broker_url(config))


def notification_transport(config: Config, url: Any = None) -> Any:
    url = url or broker_url(config, for_notifications=True)
    return _transport(oslo_messaging.get_notification_transport, config, url)


def _transport(make: Callable[[Any, Any], Any], config: Config, url: Any) -> Any:
    if config.oslo.oslo_messaging_rabbit.use_queue_manager and not psutil.pid_exists(os.getpgrp()):
        os.setpgrp()  # oslo.messaging looks the group's leader up, which may be a script that has ended
    try:
        transport = make(config.oslo, url)
    except (oslo_messaging.DriverLoadFailure, RuntimeError, ValueError) as error:
        raise InvalidInput(mask_passwords(f"Cannot set up oslo.messaging: {error}")) from None
    prefer_live_brokers(transport)
    if is_amqp(transport) and rabbit_options(transport).use_queue_manager:
        lockutils.set_defaults(_QUEUE_COUNTERS)  # its lock has no folder unless [oslo_concurrency] names one
    return transport


def broker_url(config: Config, *, for_notifications: bool = False) -> Any:
    own_url = config.oslo.oslo_messaging_notifications.transport_url if for_notifications else None
    if _SEMICOLON_AFTER_A_HOST.search(own_url or config.oslo.transport_url):
        raise InvalidInput("transport_url is not valid; put commas between its hosts, and not semicolons")
    try:
        url = oslo_messaging.TransportURL.parse(config.oslo, own_url)
    except (oslo_messaging.InvalidTransportURL, ValueError):
        raise InvalidInput(_BAD_URL) from None
    if url.transport not in {"kombu+memory", *entry_points(group="oslo.messaging.drivers").names}:
        raise InvalidInput(_BAD_URL)
    if url.transport == "kafka":
        if not own_url:
            raise InvalidInput(
                "Kafka cannot carry calls; name it in [oslo_messaging_notifications] transport_url only"
            )
        if not find_spec("confluent_kafka"):
            raise InvalidInput('Notifications to Kafka need the extra "kafka": pip install ".[kafka]"')
        if not url.hosts:
            raise InvalidInput("transport_url is not valid; expected kafka://HOST:PORT")
        for host in url.hosts:
            host.port = host.port or _KAFKA_PORT  # the driver has no default
    return url


def broker_address(config: Config, *, for_notifications: bool = False) -> str:
    hosts = broker_url(config, for_notifications=for_notifications).hosts
    return ", ".join(f"{host.hostname}:{host.port or 5672}" for host in hosts) or "localhost:5672"


def check_broker(
    config: Config, then: Callable[[Any], object] | None = None, *, for_notifications: bool = False
) -> None:
    """Raise SchedulerUnavailable unless a broker takes a connection now. `then` gets the transport."""
    transport = notification_transport(config) if for_notifications else rpc_transport(config)

    def connect() -> None:
        try:
            connect_once(transport, _KAFKA_SECONDS)
            if then:
                then(transport)
        finally:
            transport.cleanup()

    ask_broker(broker_address(config, for_notifications=for_notifications), _CONNECT_SECONDS, connect)


def ask_broker(address: str, seconds: float, question: Callable[[], T]) -> T:
    try:
        return with_timeout(seconds, question)
    except InvalidInput:
        raise
    except Exception as error:
        problem = mask_passwords(str(error)).rpartition(" tries: ")[2] or "no answer"
        raise SchedulerUnavailable(f"The broker at {address} is unavailable: {problem}") from None


def with_timeout(seconds: float, work: Callable[[], T]) -> T:
    """Run `work`, or leave it behind with TimeoutError. oslo.messaging blocks while the broker is away."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(seconds)
