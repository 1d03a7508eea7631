"""In a Nova cloud, a claim counts only once Placement has it too."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

import tenacity

from scheduler_daemon.engine.decision import Decision
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import InvalidRequest, SchedulerBusy, SchedulerError, SchedulerUnavailable
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.selection import Selection
from scheduler_daemon.model.text import printable
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.openstack import allocations
from scheduler_daemon.openstack.placement import Placement
from scheduler_daemon.store import claims, prompts
from scheduler_daemon.store.connection import Store
from scheduler_daemon.store.prompts import DoubtfulWrite
from scheduler_daemon.store.sync import has_leader

LOG = logging.getLogger(__name__)

# A Placement that was stuck works off its backlog within moments of answering again. Watching for longer
# could take an allocation that Nova has since made for ours.
_WATCH_SECONDS = 15
_REFRESH_SECONDS = 5
_RETRY_SECONDS = 0.2

T = TypeVar("T")


class WriteThrough:
    def __init__(self, placement: Placement, store: Store, tally: Tally) -> None:
        self._placement, self._store, self._tally = placement, store, tally
        self._answering_since: dict[str, float] = {}  # by doubted instance

    def place(
        self, context: Context, call: SelectCall, claim: Callable[[Collection[str]], Decision]
    ) -> Decision:
        """`claim` decides and claims in Redis, leaving out the nodes that it is given."""
        owner = _owner_of(call, context) if call.claims else None
        deadline = time.monotonic() + self._store.settings.scheduler.request_deadline
        refusals, is_fresh = Counter[str](), False
        while time.monotonic() < deadline:
            # A node that refuses several instances may have room for fewer, once it has been read again.
            refused = [node for node, count in refusals.items() if count > 1 or len(call.instances) == 1]
            decision = _patiently(deadline, partial(claim, refused))
            if decision.failure and not is_fresh:
                # Placement tells nobody of room that is freed.
                _patiently(deadline, partial(prompts.await_refresh, self._store, deadline))
                is_fresh = True
            elif not (decision.plan and owner) or not (refusing := self._write(owner, call, decision)):
                return decision
            else:
                refusals.update(refusing)
                self._tally.add("claim_conflicts")
                if len(call.instances) > 1 and has_leader(self._store):
                    with suppress(SchedulerUnavailable):
                        prompts.await_refresh(self._store, min(deadline, time.monotonic() + _REFRESH_SECONDS))
        raise SchedulerBusy("Placement refused every host that this request chose in time")

    def _write(self, owner: allocations.Owner, call: SelectCall, decision: Decision) -> set[str]:
        """The nodes that Placement refused, if any. Unless it succeeds, nothing stays claimed."""
        assert decision.plan
        placed = {each.instance.uuid: each for each in decision.plan.placements}
        chosen = {
            uuid: each[0]
            for uuid, each in zip(call.instances, decision.selections, strict=True)
            if uuid in placed
        }
        subjects, started = {f"node:{each.node}" for each in chosen.values()}, time.perf_counter()
        doubts = prompts.take_doubts(self._store, list(chosen))
        write = allocations.Write(self._placement, owner, chosen, doubts)
        try:
            write.run()
        except (allocations.Refused, SchedulerError) as error:
            for uuid, added in write.sent.items():
                # On its own node, the allocation that Nova gives back to it would look just like ours.
                if chosen[uuid].node_uuid in added and not placed[uuid].adds:
                    doubts.setdefault(uuid, []).append(DoubtfulWrite(chosen[uuid].node, added))
            prompts.put_doubts(self._store, doubts)
            claims.release(self._store, list(chosen))
            prompts.prompt(self._store, subjects)
            if isinstance(error, SchedulerError):
                raise
            LOG.info("Placement refused a claim: %s", printable(str(error)[:500]))
            return _named_in(str(error), chosen)
        finally:
            self._tally.observe({"placement": time.perf_counter() - started})
        with suppress(
            SchedulerUnavailable
        ):  # Placement has it, so the answer stands; the lease ends the claim
            prompts.prompt(self._store, subjects, {uuid: each.node for uuid, each in chosen.items()})
        return set()

    def prompt(self, subject: str) -> None:
        with suppress(SchedulerUnavailable):  # the sync's own polling will find it
            prompts.prompt(self._store, [subject])

    def settle_doubts(self) -> None:
        """Take back what Placement wrote after its caller had been given an error."""
        doubts = prompts.watch_doubts(self._store)
        self._answering_since = {
            uuid: since for uuid, since in self._answering_since.items() if uuid in doubts
        }
        for uuid, writes in doubts.items():
            if allocations.take_back(self._placement, uuid, partial(prompts.doubts_of, self._store, uuid)):
                LOG.warning("Took back the allocation of %s, which Placement wrote too late", uuid)
                prompts.prompt(self._store, {f"node:{write.node}" for write in writes})
            elif time.monotonic() - self._answering_since.setdefault(uuid, time.monotonic()) > _WATCH_SECONDS:
                prompts.take_doubts(self._store, [uuid])


def _patiently(deadline: float, step: Callable[[], T]) -> T:
    """Wait out a Redis that is away or refilling, since Nova does not ask again after a failure."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(SchedulerUnavailable),
        stop=tenacity.stop_before_delay(deadline - time.monotonic()),
        wait=tenacity.wait_fixed(_RETRY_SECONDS),
        reraise=True,
    )(step)


def _owner_of(call: SelectCall, context: Context) -> allocations.Owner:
    project_id, user_id = call.spec.project_id or context.project_id, call.spec.user_id or context.user_id
    if not (project_id and user_id):
        raise InvalidRequest("Invalid request: Placement needs the spec's project_id and user_id")
    request_id = context.global_request_id or context.request_id
    return allocations.Owner(project_id, user_id, request_id if request_id.isascii() else None)


def _named_in(refusal: str, chosen: Mapping[str, Selection]) -> set[str]:
    """The nodes whose providers the text names; all, if it names none."""
    named = {
        each.node for each in chosen.values() if any(uuid in refusal for uuid in allocations.amounts_of(each))
    }
    return named or {each.node for each in chosen.values()}
