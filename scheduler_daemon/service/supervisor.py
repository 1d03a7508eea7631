"""The daemon's main process starts workers, replaces those that die, and speaks to systemd."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import cotyledon

from scheduler_daemon.conf import nova_files
from scheduler_daemon.conf.config import Config
from scheduler_daemon.messaging.notification_sender import ForkedSender, Sender
from scheduler_daemon.monitoring.server import MonitoringServer
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.service.capacity_watch import CapacityWatch
from scheduler_daemon.service.chores import TICK_SECONDS
from scheduler_daemon.service.policy_reloader import PolicyReloader
from scheduler_daemon.service.role import Role
from scheduler_daemon.service.shadow import Shadow
from scheduler_daemon.service.systemd import Systemd
from scheduler_daemon.service.worker import Worker

LOG = logging.getLogger(__name__)

_RESIGN_SECONDS = 10


class _ServiceManager(cotyledon.ServiceManager):
    def _on_signal_received(self, sig: int) -> None:
        """Drain on SIGINT too. cotyledon would exit at once, and has no public way to change that."""
        super()._on_signal_received(signal.SIGTERM if sig == signal.SIGINT else sig)


def _keep_novas_name() -> None:
    """Probes look for a process of exactly this name, which cotyledon's titles would replace."""
    if Path(sys.argv[0]).name == nova_files.PROGRAM:
        with suppress(OSError):
            Path("/proc/self/comm").write_text(nova_files.PROGRAM)


class _ChildProcess(cotyledon.Service):
    def __init__(self, worker_id: Any, monitoring: MonitoringServer | None) -> None:
        super().__init__(worker_id)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to the main process too
        if monitoring:
            monitoring.socket.close()  # this copy would keep the port from the next daemon


class _SyncProcess(_ChildProcess):
    name = "sync"

    def __init__(
        self, worker_id: Any, config: Config, role: Role, monitoring: MonitoringServer | None
    ) -> None:
        from scheduler_daemon.service.nova_duties import NovaDuties  # it needs the extra "openstack"

        super().__init__(worker_id, monitoring)
        self._duties, self._ended = NovaDuties(config, writes=not role.shadow), threading.Event()

    def run(self) -> None:
        _keep_novas_name()
        try:
            self._duties.run()
        finally:
            self._ended.set()

    def terminate(self) -> None:
        self._duties.stop()
        self._ended.wait(_RESIGN_SECONDS)

    def reload(self) -> None:
        """The sync has no policy, and cotyledon would restart it."""


class _WorkerProcess(_ChildProcess):
    name = "scheduler"

    def __init__(
        self,
        worker_id: Any,
        policies: PolicyReloader,
        tallies: list[Tally],
        monitoring: MonitoringServer | None,
        reloads: "_Reloads",
    ) -> None:
        super().__init__(worker_id, monitoring)
        policies.renew_lock()
        (tally := tallies[worker_id]).take_over()
        tally.set("consuming", False)
        self._worker = self._new_worker(policies, tally)
        self._reloads, self._signalled = reloads, threading.Event()

    def _new_worker(self, policies: PolicyReloader, tally: Tally) -> Worker | CapacityWatch | Shadow:
        return Worker(policies, tally, ForkedSender(policies.config, tally), is_first=self.worker_id == 0)

    def run(self) -> None:
        threading.Thread(target=self._reload_when_asked, name="reloads", daemon=True).start()
        _keep_novas_name()
        self._start()

    def _start(self) -> None:
        self._worker.start()

    def terminate(self) -> None:
        self._worker.stop()

    def reload(self) -> None:
        self._signalled.set()  # cotyledon drops a SIGHUP that comes while this method runs

    def _reload_when_asked(self) -> None:
        while True:
            if self._signalled.wait(TICK_SECONDS) or self._reloads.is_behind:
                self._signalled.clear()
                self._reloads.catch_up()
                self._worker.reload()


class _NovaWorkerProcess(_WorkerProcess):
    _worker: Worker

    def _start(self) -> None:
        self._worker.await_sync()
        self._worker.start()


class _ShadowProcess(_WorkerProcess):
    name = "shadow"

    def _new_worker(self, policies: PolicyReloader, tally: Tally) -> Shadow:
        return Shadow(policies, tally)


class _WatchProcess(_WorkerProcess):
    name = "capacity"

    def _new_worker(self, policies: PolicyReloader, tally: Tally) -> CapacityWatch:
        return CapacityWatch(policies, tally, Sender(policies.config, tally))

    def run(self) -> None:
        os.nice(10)
        super().run()


class _Reloads:
    """Reloads are counted in shared memory, so that a worker which misses the signal still follows."""

    def __init__(self) -> None:
        self._count, self._followed = multiprocessing.RawValue("q"), 0

    @property
    def is_behind(self) -> bool:
        return bool(self._count.value != self._followed)

    def add(self) -> None:
        self._count.value += 1
        self.catch_up()

    def catch_up(self) -> None:
        self._followed = self._count.value


class Supervisor:
    def __init__(self, policies: PolicyReloader, role: Role) -> None:
        self._policies, self._role = policies, role
        self._systemd = Systemd()
        self._is_ready, self._reloads = False, _Reloads()
        settings = policies.config.settings
        workers = 1 if role.shadow else settings.scheduler.workers or len(os.sched_getaffinity(0))
        self._tallies, self._watch_tally = [Tally() for _ in range(workers)], Tally()
        bind = "" if role.shadow else settings.monitoring.bind  # the serving daemon has the port
        self._monitoring = MonitoringServer(bind, self._tallies, self._watch_tally) if bind else None

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT, which ends the process."""
        manager = _ServiceManager(mp_context=multiprocessing.get_context("fork"))
        shared = self._monitoring, self._reloads
        role = self._role
        if role.nova:
            manager.add(_SyncProcess, args=(self._policies.config, role, self._monitoring))
        worker = _ShadowProcess if role.shadow else _NovaWorkerProcess if role.nova else _WorkerProcess
        manager.add(worker, len(self._tallies), args=(self._policies, self._tallies, *shared))
        if self._policies.has_a_watch and not role.shadow:
            manager.add(_WatchProcess, args=(self._policies, [self._watch_tally], *shared))
        manager.register_hooks(on_terminate=lambda: self._systemd.tell("STOPPING=1"), on_reload=self._reload)
        threading.Thread(target=self._watch, name="watch", daemon=True).start()
        manager.run()

    def _reload(self) -> None:
        """Workers reload by themselves; this copy is what a replacement starts from."""
        self._systemd.tell("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        self._policies.reload_config()
        self._reloads.add()
        for warning in self._policies.warnings():
            LOG.warning("%s", warning)
        if self._is_ready:
            self._systemd.tell("READY=1")

    def _lowest(self, name: str) -> float:
        return min(tally.read().get((name, ""), 0) for tally in self._tallies)

    def _watch(self) -> None:
        while not self._lowest("consuming"):
            time.sleep(0.02)
            _keep_novas_name()
            if self._role.nova:  # the sync's first pass may take minutes
                self._systemd.tell("EXTEND_TIMEOUT_USEC=10000000")
        self._is_ready, status = True, "shadow" if self._role.shadow else f"{len(self._tallies)} workers"
        LOG.info("Ready: %s, policy %s", status, self._policies.current().version)
        self._systemd.tell("READY=1", f"STATUS={status}")
        watchdog = self._systemd.watchdog_seconds or 60
        while True:
            is_stuck = any(tally.read().get(("stuck", "")) for tally in self._tallies)
            if not is_stuck and time.monotonic() - self._lowest("tick") < max(watchdog / 2, 2 * TICK_SECONDS):
                self._systemd.ping()
            self._policies.check_policy_file()
            time.sleep(min(TICK_SECONDS, watchdog / 4))
