"""One worker: an RPC server, a mirror of the fleet, and the timers that keep both current."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import oslo_messaging

from scheduler_daemon.conf.config import Config
from scheduler_daemon.messaging import transport
from scheduler_daemon.messaging.endpoints import ClaimsEndpoint, NovaEndpoint
from scheduler_daemon.messaging.hooks import PacedServer
from scheduler_daemon.messaging.notifications import Notifications
from scheduler_daemon.model.errors import SchedulerError
from scheduler_daemon.service.manager import Manager
from scheduler_daemon.service.policy_keeper import PolicyKeeper
from scheduler_daemon.service.preflight import check_servers
from scheduler_daemon.store.connection import Store

LOG = logging.getLogger(__name__)

TICK_SECONDS = 0.5
_DRAIN_SECONDS = 45
_FLUSH_SECONDS = 10


class Worker:
    def __init__(self, keeper: PolicyKeeper, on_tick: Callable[[], object] = bool) -> None:
        """`on_tick` is called about twice a second, for as long as no decision hangs."""
        config = keeper.config
        self._keeper, self._on_tick = keeper, on_tick
        self._store = Store(config.settings)
        self._notifications = Notifications(config)
        self._manager = Manager(self._store, keeper.current, self._notifications)
        self._transport = transport.rpc_transport(config)
        self._server = oslo_messaging.get_rpc_server(
            self._transport,
            oslo_messaging.Target(topic=transport.TOPIC, server=config.settings.general.host),
            [NovaEndpoint(self._manager, self._transport), ClaimsEndpoint(self._manager)],
            server_cls=PacedServer,
        )
        self._stopping = threading.Event()
        self._trouble: str | None = None
        self._timers = [
            threading.Thread(target=self._repeat, args=(chore,), name=chore.__name__, daemon=True)
            for chore in (self._keep_up, keeper.check_policy_file)
        ]

    def start(self) -> None:
        """Load the fleet, and return once requests are being consumed. It waits for a broker that is away."""
        self._keep_up()
        for timer in self._timers:
            timer.start()
        self._server.start()
        while not self._server.is_consuming and not self._stopping.wait(0.01):
            pass

    def stop(self) -> None:
        """Answer the requests that have been taken, and send their notifications."""
        try:
            if self._server.listener:
                transport.within(_DRAIN_SECONDS, self._server.drain)
        except TimeoutError:
            LOG.warning("Stopping without a drain: the broker or a request did not finish in time")
        self._stopping.set()
        self._notifications.close(_FLUSH_SECONDS)
        with suppress(TimeoutError):
            transport.within(1, self._transport.cleanup)
        for timer in self._timers:
            if timer.is_alive():
                timer.join(1)
        self._store.close()

    def reload(self) -> None:
        with self._manager.claimer.lock:
            self._keeper.reload_config()

    def _keep_up(self) -> None:
        trouble = None
        try:
            self._manager.keep_up()
        except SchedulerError as error:
            trouble = str(error)
        if trouble != self._trouble:
            LOG.log(logging.WARNING if trouble else logging.INFO, "%s", trouble or "The store is in service")
        self._trouble = trouble
        self._on_tick()

    def _repeat(self, chore: Callable[[], None]) -> None:
        while not self._stopping.wait(TICK_SECONDS):
            try:
                chore()
            except Exception:
                LOG.exception("%s failed", chore.__name__)


class Service:
    """The scheduler inside this process, as one worker. It serves from its construction until `close`."""

    def __init__(self, config: Config) -> None:
        keeper = PolicyKeeper(config)
        for warning in (*keeper.warnings(), *check_servers(config)):
            LOG.warning("%s", warning)
        self._worker = Worker(keeper)
        self._worker.start()

    def close(self) -> None:
        self._worker.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
