"""One worker: an RPC server, a mirror of the fleet, and the timers that keep both current."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Self

import oslo_messaging

from scheduler_daemon import __version__
from scheduler_daemon.conf.config import Config
from scheduler_daemon.messaging import transport
from scheduler_daemon.messaging.endpoints import ClaimsEndpoint, NovaEndpoint
from scheduler_daemon.messaging.hooks import PacedServer
from scheduler_daemon.messaging.notifications import Notifications
from scheduler_daemon.messaging.parked_casts import ParkedCasts
from scheduler_daemon.model.errors import SchedulerError
from scheduler_daemon.model.history import WorkerStatus
from scheduler_daemon.model.text import printable
from scheduler_daemon.monitoring.health import StoreState
from scheduler_daemon.monitoring.server import MonitoringServer
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.openstack.placement import Placement
from scheduler_daemon.service.aggregate_casts import AggregateCasts
from scheduler_daemon.service.capacity_watch import CapacityWatch
from scheduler_daemon.service.claimer import Claimer
from scheduler_daemon.service.gauges import Gauges
from scheduler_daemon.service.journal import Journal
from scheduler_daemon.service.manager import Manager
from scheduler_daemon.service.policy_keeper import PolicyKeeper
from scheduler_daemon.service.preflight import check_servers
from scheduler_daemon.service.unsaved_changes import UnsavedChanges
from scheduler_daemon.service.write_through import WriteThrough
from scheduler_daemon.store.connection import Store
from scheduler_daemon.store.feed import LOST, StoreOnHold
from scheduler_daemon.store.history import History, announce_worker

LOG = logging.getLogger(__name__)

TICK_SECONDS = 0.5
_DRAIN_SECONDS = 45
_FLUSH_SECONDS = 10


class Worker:
    def __init__(self, keeper: PolicyKeeper, tally: Tally) -> None:
        config = keeper.config
        self._transport = transport.rpc_transport(config)
        self._keeper, self._tally = keeper, tally
        keeper.on_error = partial(tally.add, "policy_errors")
        self._host = config.settings.general.host
        self._name = f"{self._host}:{os.getpid()}"
        self._store = Store(config.settings)
        self._history = History(self._store)
        self._notifications = Notifications(config, partial(tally.add, "dropped_notifications", ""))
        self._claimer = Claimer(self._store, keeper.current, tally)
        self._gauges = Gauges(self._claimer, keeper.current, tally)
        journal = Journal(self._name, tally, self._history)
        in_nova = config.settings.in_nova_cloud
        write_through = WriteThrough(Placement(config), self._store, tally) if in_nova else None
        self._casts = None if in_nova else AggregateCasts(self._store, ParkedCasts(config, self._transport))
        self._manager = Manager(
            self._store,
            keeper.current,
            self._claimer,
            self._notifications,
            journal,
            write_through,
            self._casts,
        )
        self._server = oslo_messaging.get_rpc_server(
            self._transport,
            oslo_messaging.Target(topic=transport.TOPIC, server=self._host),
            [NovaEndpoint(self._manager, self._transport), ClaimsEndpoint(self._manager)],
            server_cls=PacedServer,
        )
        self._stopping = threading.Event()
        self._trouble: str | None = None
        # Each has a thread, since any of them can be held up by a server that is away.
        chores = {
            self._keep_up: TICK_SECONDS,
            self._look_around: TICK_SECONDS,
            self._history.write: TICK_SECONDS / 2,
            self._announce: 2 * TICK_SECONDS,
        }
        if write_through:
            chores[write_through.settle_doubts] = 2 * TICK_SECONDS
        if self._casts:
            chores[self._casts.catch_up] = TICK_SECONDS
            chores[UnsavedChanges(self._store).settle] = TICK_SECONDS
        if flavors := keeper.watched_flavors:
            watch = CapacityWatch(
                flavors, self._store, self._claimer, keeper.current, self._notifications, tally
            )
            chores[watch.count] = config.settings.capacity.interval
        self._timers = [
            threading.Thread(target=self._repeat, args=item, name=item[0].__name__, daemon=True)
            for item in chores.items()
        ]

    def start(self) -> None:
        """Load the fleet, and return once requests are being consumed. It waits for a broker that is away."""
        self._keep_up()
        if self._casts:
            with suppress(SchedulerError):
                self._casts.catch_up()
        for timer in self._timers:
            timer.start()
        self._server.start()
        while not self._server.is_consuming and not self._stopping.wait(0.01):
            pass
        with suppress(SchedulerError):
            self._announce()
        self._look_around()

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
                timer.join(0.5)
        with suppress(SchedulerError, TimeoutError):
            transport.within(1, self._sign_off)
        self._store.close()

    def reload(self) -> None:
        with self._claimer.lock:
            self._keeper.reload_config()

    def _keep_up(self) -> None:
        trouble, state = None, StoreState.REACHED
        try:
            self._claimer.keep_up()
        except StoreOnHold as error:
            trouble, state = str(error), StoreState.LOST_DATA if str(error) == LOST else state
        except SchedulerError as error:
            trouble, state = str(error), StoreState.AWAY
            if self._casts:
                self._casts.note_outage()
        if trouble != self._trouble:
            LOG.log(logging.WARNING if trouble else logging.INFO, "%s", trouble or "The store is in service")
        self._trouble = trouble
        self._gauges.update(state)

    def _look_around(self) -> None:
        self._tally.set("consuming", self._server.is_consuming)
        self._keeper.check_policy_file()

    def _announce(self) -> None:
        self._store.follow_primary()
        status = WorkerStatus(
            host=self._host,
            pid=os.getpid(),
            release=__version__,
            policy=self._keeper.current().version,
            policy_error=self._keeper.error,
            consuming=self._server.is_consuming,
            feed_lag=round(time.monotonic() - self._claimer.reader.caught_up_at, 3),
        )
        announce_worker(self._store, self._name, status)

    def _sign_off(self) -> None:
        self._history.write()
        announce_worker(self._store, self._name, None)

    def _repeat(self, chore: Callable[[], None], seconds: float) -> None:
        pause = min(seconds, TICK_SECONDS)
        while not self._stopping.wait(pause):
            pause = seconds
            try:
                chore()
            except SchedulerError:
                pass  # a server is away, which _keep_up and failed requests report
            except Exception:
                LOG.exception("%s failed", chore.__name__)


class Service:
    """The scheduler inside this process, as one worker. It serves from its construction until `close`."""

    def __init__(self, config: Config) -> None:
        keeper, tally, bind = PolicyKeeper(config), Tally(), config.settings.monitoring.bind
        for warning in (*keeper.warnings(), *check_servers(config)):
            LOG.warning("%s", printable(warning))
        self._monitoring = MonitoringServer(bind, [tally]) if bind else None
        self._worker = Worker(keeper, tally)
        self._worker.start()

    def close(self) -> None:
        self._worker.stop()
        if self._monitoring:
            self._monitoring.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
