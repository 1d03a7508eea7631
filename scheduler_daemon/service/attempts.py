import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator

import tenacity

from scheduler_daemon.engine.decision import DecisionInputs
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import SchedulerBusy
from scheduler_daemon.model.ledger import Refusal
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.text import printable
from scheduler_daemon.service.shared_mirror import Turn
from scheduler_daemon.store.claims import ClaimRefused
from scheduler_daemon.store.client import StoreUnavailable

LOG = logging.getLogger(__name__)

_OUTAGE_PAUSE_SECONDS = 0.2
_BACKOFF = tenacity.wait_random_exponential(multiplier=0.001, max=0.05)


class PlacementRefused(Refusal):
    def __init__(self, nodes: Iterable[str], detail: str) -> None:
        super().__init__("refused by Placement", detail)
        self.nodes = list(nodes)


class FleetRefreshed(Refusal):
    """No host was found, and the sync has since read the cloud again."""


class CircuitBreaker:
    """Requests wait for a store that is away, unless one has just waited in vain.

    If all of a burst waited, those behind them in the broker would time out, and get no NoValidHost.
    """

    def __init__(self) -> None:
        self.open_until = 0.0


class Attempts:
    """Iterate over this, and run each attempt in `with attempt`. Outages are retried only with a breaker."""

    def __init__(self, seconds: float, breaker: CircuitBreaker | None) -> None:
        self._seconds, self._breaker, now = seconds, breaker, time.monotonic()
        self.deadline = now + seconds
        self._waits_for_store = bool(breaker and now >= breaker.open_until)
        self.outage_deadline = self.deadline if self._waits_for_store else now + _OUTAGE_PAUSE_SECONDS
        self._refusals: list[Refusal] = []

    def __iter__(self) -> Iterator[tenacity.AttemptManager]:
        retried = (Refusal, StoreUnavailable) if self._waits_for_store else (Refusal,)
        try:
            yield from tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(retried),
                wait=self._pause,
                stop=self._is_over,
                reraise=True,
            )
        except (Refusal, SchedulerBusy) as error:
            if not self._refusals:
                raise
            counts = Counter(each.reason for each in self._refusals).most_common()
            reasons = ", ".join(f"{reason} ({count})" for reason, count in counts)
            last = f". {error}" if isinstance(error, SchedulerBusy) else ""
            raise SchedulerBusy(
                f"No plan held within {self._seconds:g} seconds. Refusals: {reasons}{last}"
            ) from None
        except StoreUnavailable:
            if self._breaker and self._waits_for_store:
                self._breaker.open_until = time.monotonic() + self._seconds
            raise
        if self._breaker:
            self._breaker.open_until = 0.0

    def inputs(self, context: Context, call: SelectCall, turn: Turn) -> DecisionInputs:
        """Return what the next decision must know of the refusals so far."""
        refused = Counter(
            node for each in self._refusals if isinstance(each, PlacementRefused) for node in each.nodes
        )
        return DecisionInputs(
            context,
            turn.random,
            self.deadline,
            lost_races=sum(isinstance(each, ClaimRefused) for each in self._refusals),
            is_contended=turn.is_contended,
            # A node that refuses several instances may have room for fewer, once it has been read again.
            refused=[node for node, count in refused.items() if count > 1 or len(call.instances) == 1],
        )

    @property
    def number(self) -> int:
        return len(self._refusals) + 1

    @property
    def has_refreshed(self) -> bool:
        return any(isinstance(each, FleetRefreshed) for each in self._refusals)

    def _pause(self, state: tenacity.RetryCallState) -> float:
        if not isinstance(error := state.outcome and state.outcome.exception(), Refusal):
            return _OUTAGE_PAUSE_SECONDS
        LOG.info("Attempt %d did not hold: %s", self.number, printable(str(error)))
        self._refusals.append(error.with_traceback(None))  # its frames hold a whole planning view
        return _BACKOFF(state) if isinstance(error, ClaimRefused) else 0

    def _is_over(self, state: tenacity.RetryCallState) -> bool:
        return time.monotonic() + state.upcoming_sleep >= self.deadline
