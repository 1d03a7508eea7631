"""Each of the shadow's decisions waits here until the serving scheduler's is known."""

import logging
import time
from collections import deque
from dataclasses import dataclass

from scheduler_daemon.model.errors import SchedulerError
from scheduler_daemon.model.shadow import Answer, Comparison, Result
from scheduler_daemon.shadow.serving import OurDaemon, Question
from scheduler_daemon.shadow.verdicts import Verdicts
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.shadow import add_comparisons

LOG = logging.getLogger(__name__)

_MOST_OPEN = 1000
_SHORTEST_PAUSE, _PAUSE_SHARE = 0.05, 0.2  # between looks, of the time since the request came
_LOOKS_AT_ONCE = 2  # in each round, which bounds the calls to Placement


@dataclass
class Trial:
    """A trial is what the shadow made of one request."""

    question: Question
    policy: str
    subset_size: int
    answer: Answer
    verdicts: Verdicts | None  # None if it could not decide
    due: float = 0.0


class Comparer:
    def __init__(self, store: Store, serving: OurDaemon, seconds: float, *, is_paced: bool) -> None:
        self._store, self._serving, self._seconds, self._is_paced = store, serving, seconds, is_paced
        self._new, self._open = deque[Trial](maxlen=_MOST_OPEN), list[Trial]()

    def add(self, trial: Trial) -> None:
        self._new.append(trial)

    def look(self) -> None:
        """Look for the answers that are due, and record those that are there."""
        while self._new:
            self._admit(self._new.popleft())
        now = time.monotonic()
        due = sorted((each for each in self._open if each.due <= now), key=lambda each: each.due)
        for trial in due[: _LOOKS_AT_ONCE if self._is_paced else None]:
            age = now - trial.question.arrived
            trial.due = now + max(age * _PAUSE_SHARE, _SHORTEST_PAUSE)
            try:
                answer = self._serving.answer(trial.question)
                if answer or age > self._seconds:
                    self._close(trial, answer or self._serving.last_answer(trial.question))
            except SchedulerError as error:
                if age > self._seconds:
                    self._close(trial, None, str(error))

    def _admit(self, trial: Trial) -> None:
        """A second request for an instance, as after a target's refusal, hides the first one's answer."""
        instance = trial.question.call.instances[0]
        for earlier in [each for each in self._open if each.question.call.instances[0] == instance]:
            answer = OurDaemon.answer(self._serving, earlier.question)
            self._close(earlier, answer, "a later request for the instance came first")
        if len(self._open) >= _MOST_OPEN:
            self._close(self._open[0], None, "too many requests were waiting for theirs")
        self._open.append(trial)

    def _close(self, trial: Trial, serving: Answer | None, why_unknown: str = "it left no record") -> None:
        self._open = [each for each in self._open if each is not trial]
        question, verdicts, node = trial.question, trial.verdicts, serving and serving.node
        rank = verdicts.rank(node) if verdicts and node else None
        comparison = Comparison(
            time=round(time.time() - (time.monotonic() - question.arrived), 3),
            policy=trial.policy,
            request_id=question.request_id[:255],
            instance=question.call.instances[0],
            flavor=question.call.spec.flavor.name,
            result=_result(trial, serving, rank),
            serving=serving or Answer(None, f"its answer is not known: {why_unknown}"),
            shadow=trial.answer,
            rank=rank,
            rejected_by=verdicts.rejected_by(node) if verdicts and node else "",
        )
        add_comparisons(self._store, [comparison])


def _result(trial: Trial, serving: Answer | None, rank: int | None) -> Result:
    if not serving:
        return "not_compared"
    if not (serving.node and trial.answer.node):
        return "only_serving" if serving.node else "only_shadow" if trial.answer.node else "neither"
    if rank is None:
        return "rejected"
    return "best" if rank <= trial.subset_size else "lower"
