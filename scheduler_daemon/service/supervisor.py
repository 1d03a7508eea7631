"""The daemon's main process: it starts workers, replaces those that die, and speaks to systemd."""

import logging
import multiprocessing
import os
import threading
import time
from typing import Any

import cotyledon

from scheduler_daemon.service.policy_keeper import PolicyKeeper
from scheduler_daemon.service.systemd import Systemd
from scheduler_daemon.service.worker import TICK_SECONDS, Worker

LOG = logging.getLogger(__name__)

_FORK = multiprocessing.get_context("fork")


class _Board:
    """Shared memory: when each worker last made progress, and whether it has begun to consume."""

    def __init__(self, workers: int) -> None:
        self.ticks: Any = _FORK.RawArray("d", [time.monotonic()] * workers)
        self.consuming: Any = _FORK.RawArray("b", workers)


class _WorkerProcess(cotyledon.Service):
    name = "scheduler"

    def __init__(self, worker_id: Any, keeper: PolicyKeeper, board: _Board) -> None:
        super().__init__(worker_id)
        keeper.renew_lock()
        self._board = board
        self._worker = Worker(keeper, self._tick)

    def run(self) -> None:
        self._worker.start()
        self._board.consuming[self.worker_id] = True

    def terminate(self) -> None:
        self._worker.stop()

    def reload(self) -> None:
        self._worker.reload()

    def _tick(self) -> None:
        self._board.ticks[self.worker_id] = time.monotonic()


class Supervisor:
    def __init__(self, keeper: PolicyKeeper) -> None:
        self._keeper = keeper
        self._systemd = Systemd()
        self._workers = keeper.config.settings.scheduler.workers or len(os.sched_getaffinity(0))
        self._board = _Board(self._workers)

    def run(self) -> None:
        """Serve until SIGTERM, which ends the process."""
        manager = cotyledon.ServiceManager(mp_context=_FORK)
        manager.add(_WorkerProcess, self._workers, args=(self._keeper, self._board))
        manager.register_hooks(on_terminate=lambda: self._systemd.tell("STOPPING=1"), on_reload=self._reload)
        threading.Thread(target=self._watch, name="watch", daemon=True).start()
        manager.run()

    def _reload(self) -> None:
        """Workers reload by themselves; this copy is what a replacement starts from."""
        self._systemd.tell("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        self._keeper.reload_config()
        for warning in self._keeper.warnings():
            LOG.warning("%s", warning)
        if all(self._board.consuming):
            self._systemd.tell("READY=1")

    def _watch(self) -> None:
        while not all(self._board.consuming):
            time.sleep(0.02)
        LOG.info("Ready: %d workers, policy %s", self._workers, self._keeper.current().version)
        self._systemd.tell("READY=1", f"STATUS={self._workers} workers")
        watchdog = self._systemd.watchdog_seconds or 60
        while True:
            if time.monotonic() - min(self._board.ticks) < max(watchdog / 2, 2 * TICK_SECONDS):
                self._systemd.ping()
            self._keeper.check_policy_file()
            time.sleep(min(TICK_SECONDS, watchdog / 4))
