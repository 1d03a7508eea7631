import logging
import threading
from collections.abc import Callable, Mapping

from scheduler_daemon.model.errors import SchedulerError

LOG = logging.getLogger(__name__)

TICK_SECONDS = 0.5


class Chores:
    """Each chore has a thread, since any of them can be held up by a server that is away."""

    def __init__(self, seconds_by_chore: Mapping[Callable[[], None], float]) -> None:
        self.stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=(chore, seconds), name=chore.__name__, daemon=True)
            for chore, seconds in seconds_by_chore.items()
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self.stopping.set()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(TICK_SECONDS)

    def _repeat(self, chore: Callable[[], None], seconds: float) -> None:
        pause = min(seconds, TICK_SECONDS)
        while not self.stopping.wait(pause):
            pause = seconds
            try:
                chore()
            except SchedulerError:
                pass  # a server is away, which the worker's health and failed requests report
            except Exception:
                LOG.exception("%s failed", chore.__name__)
