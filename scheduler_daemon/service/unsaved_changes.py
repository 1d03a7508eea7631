import logging
import time

from scheduler_daemon.store.changes import finish_change
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.durability import NotSaved, save, unsaved_revision

LOG = logging.getLogger(__name__)

_RETRY_SECONDS = 30


class UnsavedChanges:
    """Unsaved changes come from casts, from interrupted commands, and from those of an earlier release."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: str | None = None
        self._next_try = 0.0

    def settle(self) -> None:
        finish_change(self._store)
        before, self._seen = self._seen, unsaved_revision(self._store)
        # At the first sight, its own command is most likely still saving it.
        if self._seen and before and time.monotonic() >= self._next_try:
            try:
                save(self._store)
            except NotSaved as error:
                LOG.error("%s", error)
                self._next_try = time.monotonic() + _RETRY_SECONDS
