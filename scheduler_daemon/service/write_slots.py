import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from scheduler_daemon.model.errors import SchedulerUnavailable

_MOST_SLOTS = 8  # within the connections that the HTTP library keeps open
_LOOK_SECONDS = 0.5


class WriteSlots:
    """Writes to Placement overlap and wait as long as Nova's would, but leave a worker some threads.

    Once Placement has been silent for `patience` seconds, the other threads refuse what waits in the broker,
    whose callers would otherwise time out and get no NoValidHost.
    """

    def __init__(self, threads: int, patience: float) -> None:
        self._free = threading.Semaphore(min(max(threads * 3 // 4, 1), _MOST_SLOTS))
        self._patience, self._lock = patience, threading.Lock()
        self._writing = 0
        self._silent_since: float | None = None

    @contextmanager
    def one(self) -> Iterator[None]:
        while not self._free.acquire(timeout=_LOOK_SECONDS):
            if (since := self._silent_since) and time.monotonic() - since > self._patience:
                raise SchedulerUnavailable(
                    f"Placement is unavailable: it has answered no write for {self._patience:g} seconds"
                )
        with self._lock:
            self._writing, self._silent_since = self._writing + 1, self._silent_since or time.monotonic()
        was_answered = True
        try:
            yield
        except SchedulerUnavailable:
            was_answered = False
            raise
        finally:
            with self._lock:
                self._writing -= 1
                if was_answered:
                    self._silent_since = time.monotonic() if self._writing else None
            self._free.release()
