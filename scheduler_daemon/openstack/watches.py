import time
from collections.abc import Callable
from typing import Generic, TypeVar

from scheduler_daemon.openstack.pacer import POLLING_SHARE, Pacer
from scheduler_daemon.openstack.poller import Poller

T = TypeVar("T")


class Watch(Poller, Generic[T]):
    """A watch reads again when the fingerprint changes, when asked, and every `interval` seconds.

    A reading that is slow is made less often, so that it takes no more than `share` of the time.
    `latest` is the last value, with the last time given to `ask` before its reading began.
    """

    def __init__(
        self,
        subject: str,
        read: Callable[[T | None], T],
        interval: float,
        share: float,
        fingerprint: Callable[[], object] = tuple,
    ) -> None:
        super().__init__(subject)
        self._read, self._interval, self._take_fingerprint = read, interval, fingerprint
        self._fingerprint: object = None
        self._asked, self._due = 0, 0.0
        self._readings, self._polls = Pacer(share), Pacer(POLLING_SHARE, longest_pause=1)
        self.latest: tuple[T | None, int] = (None, 0)

    def ask(self, now: int) -> None:
        self._asked = now
        self.wake()

    def step(self) -> bool:
        (before, answered), asked, fingerprint = self.latest, self._asked, self._fingerprint
        if asked != answered or self._polls.is_due:
            with self._polls.working():
                fingerprint = self._take_fingerprint()
        is_due = time.monotonic() >= self._due and self._readings.is_due
        if asked != answered or fingerprint != self._fingerprint or is_due:
            with self._readings.working():
                value = self._read(before)
            self.latest = (before if value == before else value, asked)
            self._fingerprint, self._due = fingerprint, time.monotonic() + self._interval
        return False
