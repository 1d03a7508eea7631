"""Without Placement, a claim is final once Redis has it, and casts change the aggregates."""

import logging
import secrets
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Struct
from oslo_context.context import get_current

from scheduler_daemon.engine.decision import Decision
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.messaging.parked_casts import ParkedCasts
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import SchedulerError, SchedulerUnavailable
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.text import first_few
from scheduler_daemon.service.attempts import Attempts, CircuitBreaker
from scheduler_daemon.service.unsaved_changes import UnsavedChanges
from scheduler_daemon.store import aggregates, operator_log
from scheduler_daemon.store.client import Store

LOG = logging.getLogger(__name__)

_TURN_SECONDS = 1  # the wait for another thread's catch-up; a request waits for its deadline instead
_LOCK_SECONDS = 15  # longer than taking the parked casts can last


class _Cast(Struct):
    id: str
    aggregates: list[Aggregate]
    delete: bool
    sender: str = "a cast"


class Standalone:
    """Nobody sends a cast twice, so one that Redis misses waits in the broker, ahead of any decision."""

    breaker: CircuitBreaker | None = None  # the caller can ask again

    def __init__(self, store: Store, parked: ParkedCasts) -> None:
        self._store, self._parked = store, parked
        self._waiting: deque[_Cast] = deque()
        self._may_be_parked = True  # by a worker that has since stopped
        self._parking, self._applying = threading.Lock(), threading.Lock()
        self._last_failure: SchedulerUnavailable | None = None

    def chores(self) -> list[Callable[[], None]]:
        return [self.catch_up, UnsavedChanges(self._store).settle]

    def prepare(self, policy: Policy, context: Context, call: SelectCall) -> SelectCall:
        self.catch_up(policy.settings.scheduler.request_deadline)
        return call

    def confirm(self, context: Context, call: SelectCall, decision: Decision, attempts: Attempts) -> None:
        """There is no other ledger to write."""

    def check_direct_claim(self) -> None:
        """A conductor may claim a node by name."""

    def public_error(self, error: SchedulerError) -> SchedulerError:
        return error

    def note_instances_changed(self, host: str) -> None:
        """The host's agent reports its instances."""

    def change_aggregates(self, changed: list[Aggregate], cast_id: str | None, *, delete: bool) -> None:
        cast = _Cast(cast_id or secrets.token_hex(16), changed, delete, _sender())
        if not (self._waiting or self._may_be_parked):
            with suppress(SchedulerUnavailable):
                return self._apply(cast)
        self._waiting.append(cast)
        try:
            self.catch_up()
        except SchedulerUnavailable as error:
            LOG.warning("A change of aggregates waits for Redis: %s", error)
        return None

    def note_outage(self) -> None:
        """Other workers may be parking casts that this one does not get."""
        self._may_be_parked = True

    def catch_up(self, seconds: float = _TURN_SECONDS) -> None:
        """Apply every cast that waits, or raise SchedulerUnavailable.

        If another thread is doing so, wait for up to `seconds`, and share its success or failure.
        """
        if not (self._waiting or self._may_be_parked):
            return
        with self._parking:
            while self._waiting:
                self._parked.put(msgspec.json.encode(self._waiting[0]))
                self._may_be_parked = True
                self._waiting.popleft()
        earlier_failure = self._last_failure
        if not self._applying.acquire(timeout=seconds):
            raise SchedulerUnavailable("Still looking for changes of aggregates that Redis may have missed")
        try:
            if not self._may_be_parked:
                return
            if self._last_failure is not earlier_failure:
                raise SchedulerUnavailable(str(self._last_failure))
            try:
                self._apply_parked()
            except SchedulerUnavailable as error:
                self._last_failure = error
                raise
        finally:
            self._applying.release()

    def _apply_parked(self) -> None:
        # Two workers that took from the queue at once could apply its casts out of order.
        with (
            self._store.translating_errors(),
            self._store.redis.lock(
                self._store.key("applying_casts"), _LOCK_SECONDS, 0.01, blocking_timeout=_LOCK_SECONDS + 1
            ),
            self._parking,
        ):
            self._parked.take_all(lambda body: self._apply(msgspec.json.decode(body, type=_Cast)))
            self._may_be_parked = False

    def _apply(self, cast: _Cast) -> None:
        write = aggregates.delete_novas_aggregates if cast.delete else aggregates.put_novas_aggregates
        if write(self._store, cast.aggregates, cast.id):  # every worker gets the cast, and one applies it
            with suppress(SchedulerUnavailable):
                operator_log.append(self._store, cast.sender, _described(cast))


def _sender() -> str:
    context = get_current()
    return f"a cast from {context.user_id or 'no named user'} ({context.request_id})" if context else "a cast"


def _described(cast: _Cast) -> str:
    if cast.delete:
        return f"Deleted the aggregate {first_few([each.name for each in cast.aggregates])}"
    return "Set the aggregate " + first_few(
        [
            f"{each.name} to {each.metadata} with the hosts [{first_few([*each.hosts])}]"
            for each in cast.aggregates
        ]
    )
