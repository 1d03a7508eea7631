import threading
from collections.abc import Callable
from concurrent.futures import Future
from importlib.metadata import entry_points
from typing import Any, TypeVar

import oslo_messaging

from scheduler_daemon.conf.config import Config
from scheduler_daemon.messaging.hooks import connect_once
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import InvalidInput, SchedulerUnavailable
from scheduler_daemon.model.text import mask_passwords

T = TypeVar("T")

TOPIC = "scheduler"
NOVA_API_VERSION = "4.5"
NAMESPACE = "scheduler_daemon"

_CONNECT_SECONDS = 8
_BAD_URL = "transport_url is not valid; expected rabbit://USER:PASSWORD@HOST:PORT/VHOST"


class ContextSerializer(oslo_messaging.NoOpSerializer):  # type: ignore[misc]
    def serialize_context(self, context: Context) -> dict[str, Any]:
        return context.to_dict()


def rpc_transport(config: Config) -> Any:
    return _transport(oslo_messaging.get_rpc_transport, config)


def notification_transport(config: Config) -> Any:
    return _transport(oslo_messaging.get_notification_transport, config)


def _transport(make: Callable[[Any], Any], config: Config) -> Any:
    try:
        return make(config.oslo)
    except (oslo_messaging.InvalidTransportURL, oslo_messaging.DriverLoadFailure, ValueError):
        raise InvalidInput(_BAD_URL) from None
    except RuntimeError as error:
        raise InvalidInput(f"[oslo_messaging_rabbit]: {error}") from None


def broker_address(config: Config, *, for_notifications: bool = False) -> str:
    own_url = config.oslo.oslo_messaging_notifications.transport_url if for_notifications else None
    try:
        url = oslo_messaging.TransportURL.parse(config.oslo, own_url)
    except (oslo_messaging.InvalidTransportURL, ValueError):
        raise InvalidInput(_BAD_URL) from None
    if url.transport not in {each.name for each in entry_points(group="oslo.messaging.drivers")} | {
        "kombu+memory"
    }:
        raise InvalidInput(_BAD_URL)
    return ", ".join(f"{host.hostname}:{host.port or 5672}" for host in url.hosts) or "localhost:5672"


def check_broker(config: Config, *, for_notifications: bool = False) -> None:
    """Raise SchedulerUnavailable unless the broker takes a connection now."""
    transport = notification_transport(config) if for_notifications else rpc_transport(config)
    ask_broker(
        broker_address(config, for_notifications=for_notifications),
        _CONNECT_SECONDS,
        lambda: connect_once(transport),
    )
    transport.cleanup()


def ask_broker(address: str, seconds: float, question: Callable[[], T]) -> T:
    try:
        return with_timeout(seconds, question)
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
