import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from scheduler_daemon.model.errors import SchedulerUnavailable

_MOST_SLOTS = 8  # within the connections that the HTTP library keeps open
_LOOK_SECONDS = 0.5


class CallSlots:
    """Calls to Placement overlap and wait as long as Nova's would, but leave a worker some threads.

    Once Placement has been silent for `patience` seconds, the other threads refuse what waits in the broker,
    whose callers would otherwise time out and get no NoValidHost.
    """

    def __init__(self, threads: int, patience: float) -> None:
        self._free = threading.Semaphore(min(max(threads * 3 // 4, 1), _MOST_SLOTS))
        self._patience, self._lock = patience, threading.Lock()
        self._calls = 0
        self._silent_since = 0.0

    @contextmanager
    def one(self) -> Iterator[None]:
        while not self._free.acquire(timeout=_LOOK_SECONDS):
            if time.monotonic() - self._silent_since > self._patience:
                raise SchedulerUnavailable(
                    f"No call to Placement or Neutron has been answered for {self._patience:g} seconds"
                )
        with self._lock:
            self._silent_since = self._silent_since if self._calls else time.monotonic()
            self._calls += 1
        was_answered = True
        try:
            yield
        except SchedulerUnavailable:
            was_answered = False
            raise
        finally:
            with self._lock:
                self._calls -= 1
                if was_answered:
                    self._silent_since = time.monotonic()
            self._free.release()
