"""A worker is an RPC server, a mirror of the fleet, and the chores that keep both current."""

import logging
import os
import time
from contextlib import suppress
from typing import Self

import oslo_messaging

from scheduler_daemon import __version__
from scheduler_daemon.conf.config import Config
from scheduler_daemon.messaging import transport
from scheduler_daemon.messaging.declarations import declare_request_queue, delete_queue_if_unused
from scheduler_daemon.messaging.endpoints import BaseApiEndpoint, ClaimsEndpoint, NovaEndpoint
from scheduler_daemon.messaging.hooks import PacedServer, PreferredServer
from scheduler_daemon.messaging.notification_sender import Sender
from scheduler_daemon.messaging.parked_casts import ParkedCasts
from scheduler_daemon.model.errors import SchedulerError
from scheduler_daemon.model.history import WorkerStatus
from scheduler_daemon.model.text import printable
from scheduler_daemon.monitoring.health import StoreState
from scheduler_daemon.monitoring.server import MonitoringServer
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.service.capacity_watch import CapacityWatch
from scheduler_daemon.service.change_log import ChangeLog
from scheduler_daemon.service.chores import TICK_SECONDS, Chores
from scheduler_daemon.service.decision_log import DecisionLog
from scheduler_daemon.service.event_relay import RELAY_SECONDS, EventRelay
from scheduler_daemon.service.gauges import Gauges
from scheduler_daemon.service.manager import Manager
from scheduler_daemon.service.nova_cloud import NovaCloud
from scheduler_daemon.service.policy_reloader import PolicyReloader
from scheduler_daemon.service.preflight import check_servers
from scheduler_daemon.service.reservation_keeper import KEEP_SECONDS, ReservationKeeper
from scheduler_daemon.service.scheduler import Scheduler
from scheduler_daemon.service.shared_mirror import SharedMirror
from scheduler_daemon.service.standalone import Standalone
from scheduler_daemon.store.boot_records import sweep_boot_records
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.feed import LOST, StoreOnHold
from scheduler_daemon.store.history import History, announce_worker, forget_worker
from scheduler_daemon.store.refresh_requests import await_sync

LOG = logging.getLogger(__name__)

_DRAIN_SECONDS = 45
_SWEEP_SECONDS = 5
_RELAY_STOP_SECONDS = 2


class Worker:
    def __init__(
        self, policies: PolicyReloader, tally: Tally, sender: Sender, *, is_first: bool = True
    ) -> None:
        config = policies.config
        self._policies, self._tally, policies.tally = policies, tally, tally
        self._host = config.settings.general.host
        self._name = f"{self._host}:{os.getpid()}"
        self._transport, self._store = transport.rpc_transport(config), Store(config.settings)
        self._mode = (
            NovaCloud(config, self._store, tally)
            if config.settings.in_nova_cloud
            else Standalone(self._store, ParkedCasts(config, self._transport))
        )
        self._history, self._sender = History(self._store), sender
        self._mirror = SharedMirror(self._store, tally)
        self._gauges = Gauges(self._mirror)
        scheduler, log = Scheduler(self._mirror, self._mode), DecisionLog(self._name, tally, self._history)
        manager = Manager(self._store, policies, scheduler, self._mode, sender.notifiers, log)
        self._server = oslo_messaging.get_rpc_server(
            self._transport,
            oslo_messaging.Target(topic=transport.TOPIC, server=self._host),
            [NovaEndpoint(manager, self._transport), ClaimsEndpoint(manager), BaseApiEndpoint()],
            server_cls=PreferredServer if config.settings.in_nova_cloud else PacedServer,
        )
        self._trouble: str | None = None
        self._is_stopping = False
        every_tick = dict.fromkeys([self._keep_up, self._check_health, *self._mode.chores()], TICK_SECONDS)
        self._change_log = ChangeLog(self._store, self._host) if is_first else None  # one speaks for all
        if self._change_log:
            every_tick[self._change_log.follow] = TICK_SECONDS
            every_tick[ReservationKeeper(self._mirror, policies).keep] = KEEP_SECONDS
        self._relay = None
        if config.settings.notifications.ledger_events:
            self._relay = EventRelay(self._store, sender, self._name)
            every_tick[self._relay.relay] = RELAY_SECONDS
        self._chores = Chores(
            every_tick
            | {
                self._history.write: TICK_SECONDS / 2,
                self._announce: 2 * TICK_SECONDS,
                self._sweep_records: _SWEEP_SECONDS,
            }
        )

    def await_sync(self) -> None:
        """Leave requests to other schedulers until the store is current, but answer this host's probes."""
        own_queue = oslo_messaging.Target(topic=f"{transport.TOPIC}.{self._host}", server="starting")
        probes = oslo_messaging.get_rpc_server(
            self._transport, own_queue, [BaseApiEndpoint()], server_cls=PacedServer
        )
        probes.start()
        declare_request_queue(self._policies.config, self._transport)
        await_sync(self._store)
        probes.drain()
        with suppress(Exception):  # nothing is ever sent to it, and the last worker to start deletes it
            delete_queue_if_unused(self._transport, f"{own_queue.topic}.{own_queue.server}")

    def start(self) -> None:
        """Load the fleet, and return once requests are being consumed. It waits for a broker that is away."""
        self._keep_up()
        if isinstance(self._mode, Standalone):
            with suppress(SchedulerError):  # workers take turns at this, which no request should wait for
                self._mode.catch_up()
        if self._change_log:
            with suppress(SchedulerError):
                self._change_log.follow()
        if self._relay:
            with suppress(SchedulerError):
                self._relay.turn_on()
        if self._is_stopping:
            return
        self._chores.start()
        self._server.start()
        while not self._server.is_consuming and not self._chores.stopping.wait(0.01):
            pass
        with suppress(SchedulerError):
            self._announce()
        self._check_health()

    def stop(self) -> None:
        """Answer the requests that have been taken, and send their notifications."""
        self._is_stopping = True
        try:
            if self._server.listener:
                transport.with_timeout(_DRAIN_SECONDS, self._server.drain)
        except TimeoutError:
            LOG.warning("Stopping without a drain: the broker or a request did not finish in time")
        if self._relay:
            with suppress(SchedulerError, TimeoutError):
                transport.with_timeout(_RELAY_STOP_SECONDS, self._relay.stop)
        self._chores.stop()
        self._sender.close()
        for last_step in (self._transport.cleanup, self._sign_off):
            with suppress(SchedulerError, TimeoutError):
                transport.with_timeout(1, last_step)
        self._store.close()

    def reload(self) -> None:
        with self._mirror.lock:
            self._policies.reload_config()

    def _keep_up(self) -> None:
        trouble, state, policy = None, StoreState.REACHED, self._policies.current()
        try:
            self._mirror.keep_up(policy)
        except StoreOnHold as error:
            trouble, state = str(error), StoreState.LOST_DATA if str(error) == LOST else state
        except SchedulerError as error:
            trouble, state = str(error), StoreState.AWAY
            self._mode.note_outage()
        if trouble != self._trouble:
            LOG.log(logging.WARNING if trouble else logging.INFO, "%s", trouble or "The store is in service")
        self._trouble = trouble
        self._gauges.update(policy, state)

    def _check_health(self) -> None:
        self._tally.set("stuck", self._mirror.is_stuck)
        self._tally.set("consuming", self._server.is_consuming)
        self._policies.check_policy_file()

    def _sweep_records(self) -> None:
        sweep_boot_records(self._store)

    def _announce(self) -> None:
        self._store.follow_primary()
        status = WorkerStatus(
            host=self._host,
            pid=os.getpid(),
            release=__version__,
            policy=self._policies.current().version,
            policy_error=self._policies.error,
            consuming=self._server.is_consuming and not self._mirror.is_stuck,
            feed_lag=round(time.monotonic() - self._mirror.reader.caught_up_at, 3),
        )
        announce_worker(self._store, self._name, status)

    def _sign_off(self) -> None:
        self._history.write()
        forget_worker(self._store, self._name)


class Service:
    """This runs the scheduler in this process, as one worker, from its construction until `close`."""

    def __init__(self, config: Config) -> None:
        policies, tally, bind = PolicyReloader(config), Tally(), config.settings.monitoring.bind
        for warning in (*policies.warnings(), *check_servers(config)):
            LOG.warning("%s", printable(warning))
        watch_tally = Tally()
        self._monitoring = MonitoringServer(bind, [tally], watch_tally) if bind else None
        self._parts: list[Worker | CapacityWatch] = [Worker(policies, tally, Sender(config, tally))]
        if policies.has_a_watch:
            # It has a policy of its own, since a rule need not be safe to share between threads.
            self._parts.append(
                CapacityWatch(PolicyReloader(config), watch_tally, Sender(config, watch_tally))
            )
        for part in self._parts:
            part.start()

    def close(self) -> None:
        for part in self._parts:
            part.stop()
        if self._monitoring:
            self._monitoring.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
