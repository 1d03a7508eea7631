import time
from collections.abc import Iterator
from contextlib import contextmanager

POLLING_SHARE = 0.01  # of the time, for each query that is repeated to look for changes


class Pacer:
    """This keeps repeated work to a share of the time, so that it slows down when its server does.

    After a rest, `burst` seconds of work may be done at once. No pause is longer than `longest_pause`.
    """

    def __init__(self, share: float, *, burst: float = 0.0, longest_pause: float = 60.0) -> None:
        self._share, self._credit, self._longest_pause = share, burst / share, longest_pause
        self._due = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    @contextmanager
    def working(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        now = time.monotonic()
        due = max(self._due, started - self._credit) + (now - started) / self._share
        self._due = min(due, now + self._longest_pause)
