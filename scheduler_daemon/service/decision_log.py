"""Each decision leaves one log line, its metrics, and a record in the history."""

import logging
import time

from msgspec import structs

from scheduler_daemon.engine.decision import Decision
from scheduler_daemon.model import errors
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.history import RecordedDecision
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.text import first_few, printable
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.store.history import History

LOG = logging.getLogger(__name__)

_LONGEST_RECORDED_REASON = 2000
_RESULTS = {
    errors.NoValidHost: "no_valid_host",
    errors.QuotaExceeded: "over_quota",
    errors.InvalidInput: "invalid",
    errors.RequestSuperseded: "superseded",
    errors.SchedulerBusy: "busy",
    errors.SchedulerUnavailable: "unavailable",
    errors.SchedulerError: "error",
}


class Entry:
    def __init__(self, context: Context, call: SelectCall, policy: str) -> None:
        self.context, self.call, self.policy = context, call, policy
        self.decision = Decision({})
        self.error: errors.SchedulerError | None = None
        self.duration_ms = 0.0
        self._started = time.perf_counter()

    def close(self, outcome: Decision | errors.SchedulerError) -> None:
        if isinstance(outcome, Decision):
            self.decision, self.error = outcome, outcome.failure
        else:
            self.error = outcome
        self.duration_ms = round((time.perf_counter() - self._started) * 1000, 3)

    @property
    def rejections(self) -> dict[str, int]:
        return self.error.rejections if isinstance(self.error, errors.NoValidHost) else {}

    def nodes(self) -> dict[str, list[str]]:
        chosen = zip(self.call.instances, self.decision.selections, strict=False)
        return {uuid: [each.node for each in choices] for uuid, choices in chosen}


class DecisionLog:
    def __init__(self, worker: str, tally: Tally, history: History) -> None:
        self._worker, self._tally, self._history = worker, tally, history

    def note_malformed(self, error: errors.InvalidRequest) -> None:
        LOG.warning("Refused a request: %s", printable(str(error)))
        self._tally.add("requests", "invalid")

    def note_select(self, entry: Entry) -> None:
        call, error = entry.call, entry.error
        result = _result_of(error)
        if error:
            LOG.info("Refused %s: %s", first_few(call.instances), printable(str(error)))
            for rule, count in entry.rejections.items():
                self._tally.add("rejections", printable(rule), count)
        else:
            placed = [f"{uuid} on {each[0]}" for uuid, each in entry.nodes().items()]
            verb = "Placed" if call.claims else "Would place"
            LOG.info("%s %s in %.1f ms", verb, first_few(placed), entry.duration_ms)
            self._tally.add("instances_placed", amount=len(placed) * call.claims)
            if victims := [uuid for choices in entry.decision.selections for uuid in choices[0].evict]:
                LOG.info("The caller is to evict %s", ", ".join(victims))
                self._tally.add("evictions", amount=len(victims))
        self._tally.add("requests", result)
        self._tally.observe({"total": entry.duration_ms / 1000})
        self._record(entry, "selected" if not (error or call.claims) else result)

    def note_claim(self, entry: Entry, node_uuid: str) -> None:
        outcome = f"refused by {', '.join(entry.rejections) or 'no such node'}" if entry.error else "held"
        if isinstance(entry.error, errors.RequestSuperseded):
            outcome = "ignored, since a later call has overtaken it"
        elif isinstance(entry.error, errors.QuotaExceeded):
            outcome = f"refused. {entry.error}"
        LOG.info("Claim of %s on %s: %s", entry.call.instances[0], node_uuid, printable(outcome))
        self._record(entry, "claim_refused" if entry.error else "claimed")

    def _record(self, entry: Entry, result: str) -> None:
        if not self._history.size:
            return
        call, decision, nodes = entry.call, entry.decision, entry.nodes()
        shared = RecordedDecision(
            time=round(time.time(), 3),
            request_id=entry.context.request_id[:255],
            worker=self._worker,
            policy=entry.policy,
            result=result,
            instances=len(call.instances),
            flavor=call.spec.flavor.name,
            resources=dict(decision.resources),
            availability_zone=call.spec.availability_zone,
            reason=str(entry.error or "")[:_LONGEST_RECORDED_REASON],
            rejections=entry.rejections,
            attempts=decision.attempts,
            duration_ms=entry.duration_ms,
        )
        for uuid in call.instance_uuids or filter(None, [call.spec.instance_uuid]):
            node, *alternates = nodes.get(uuid, [None])
            own = structs.replace(
                shared, node=node, alternates=alternates, grounds=decision.records.get(uuid)
            )
            self._history.add(uuid, own)


def _result_of(error: errors.SchedulerError | None) -> str:
    return next(name for kind, name in _RESULTS.items() if isinstance(error, kind)) if error else "placed"
