import logging
import math
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from scheduler_daemon.store.client import Store, StoreUnavailable

LOG = logging.getLogger(__name__)

_POLL_SECONDS, _RETRY_SECONDS = 0.02, 0.5


class SyncProgress(NamedTuple):
    now: int  # the store's clock, in milliseconds
    is_running: int
    last_pass: int  # when the last finished pass began


def request_refresh(
    store: Store,
    subjects: Iterable[str] = (),
    written: Mapping[str, str] | None = None,
    *,
    whole_pass: bool = False,
) -> SyncProgress:
    """Ask for these subjects to be read. `written` gives the node of each claim that Placement now has."""
    return store.run(
        "request_refresh", SyncProgress, subjects=[*subjects], written=written, whole_pass=whole_pass
    )


def await_refresh(store: Store, deadline: float) -> None:
    """Wait until the sync, or one that takes its place, has finished a pass that began after this call."""
    asked = progress = request_refresh(store, whole_pass=True)
    while progress.last_pass < asked.now:
        if time.monotonic() > deadline:
            problem = "did not finish a pass in time" if progress.is_running else "is not running"
            raise StoreUnavailable(f"scheduler-nova-sync {problem}, so the fleet may be out of date")
        time.sleep(_POLL_SECONDS)
        progress = request_refresh(store)


def await_sync(store: Store) -> None:
    """Wait for a pass of the sync however long that takes, through any outage."""
    LOG.info("Waiting for the sync to read the cloud")
    while True:
        with suppress(StoreUnavailable):
            return await_refresh(store, math.inf)
        time.sleep(_RETRY_SECONDS)
