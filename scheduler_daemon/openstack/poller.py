"""Each source is polled by its own thread, so one that hangs holds up nothing else."""

import logging
import threading
import time

from scheduler_daemon.model.errors import SchedulerError
from scheduler_daemon.model.text import printable
from scheduler_daemon.store.sync import NotLeading

LOG = logging.getLogger(__name__)

TICK_SECONDS = 0.1
_RETRY_SECONDS = 0.5
_REMINDER_SECONDS = 60


class FailureLog:
    """This logs a failure when it starts, now and then while it lasts, and when it ends."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._told_at: float | None = None

    def note(self, error: Exception) -> None:
        if self._told_at is None or time.monotonic() - self._told_at > _REMINDER_SECONDS:
            self._told_at = time.monotonic()
            if isinstance(error, SchedulerError):
                LOG.warning("Cannot follow %s: %s", self._subject, printable(str(error)))
            else:
                LOG.error("Unexpected failure in following %s", self._subject, exc_info=error)

    def clear(self) -> None:
        if self._told_at is not None:
            self._told_at = None
            LOG.info("Following %s again", self._subject)


class Poller:
    def __init__(self, subject: str, pause: float = TICK_SECONDS) -> None:
        self._failures, self._pause = FailureLog(subject), pause
        self._woken, self._stopped = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name=subject, daemon=True)

    def step(self) -> bool:
        """Do some work, and return whether there is more to do at once."""
        raise NotImplementedError

    def close(self) -> None:
        """Runs in the thread, as it ends."""

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self.wake()

    def _run(self) -> None:
        while True:
            self._woken.clear()
            if self._stopped:
                break
            try:
                has_more = self.step()
            except NotLeading:
                break  # the main thread learns the same at its next renewal
            except Exception as error:
                if not self._stopped:
                    self._failures.note(error)
                    time.sleep(_RETRY_SECONDS)
                    self._woken.wait(self._pause - _RETRY_SECONDS)
            else:
                self._failures.clear()
                if not has_more:
                    self._woken.wait(self._pause)
        self.close()
