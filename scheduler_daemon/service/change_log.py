import logging
import time

from scheduler_daemon.model.text import printable
from scheduler_daemon.store import operator_log
from scheduler_daemon.store.client import Store

LOG = logging.getLogger(__name__)


class ChangeLog:
    """This copies operators' changes to the daemon's log, with those made while it was stopped."""

    def __init__(self, store: Store, host: str) -> None:
        self._store, self._host = store, host
        self._last: str | None = None

    def follow(self) -> None:
        if self._last is None:
            self._last = operator_log.last_logged(self._store, self._host)
        if changes := operator_log.read_after(self._store, self._last):
            for change in changes:
                when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(change.time))
                LOG.info("Change by %s at %s: %s", printable(change.who), when, printable(change.what))
            self._last = changes[-1].id
            operator_log.note_logged(self._store, self._host, self._last)
