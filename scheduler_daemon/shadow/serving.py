"""A reply goes only to its caller, so a shadow learns the serving scheduler's answer from its traces."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import SchedulerUnavailable
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.shadow import Answer
from scheduler_daemon.openstack.placement import PlacementClient
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.history import read_decisions
from scheduler_daemon.store.queries import node_with_uuid, nodes_holding
from scheduler_daemon.store.refresh_requests import request_refresh

_READ_SECONDS = 10.0
_NOVAS_REASON = "Nova's scheduler gives its reason only in its own log"


@dataclass
class Question:
    request_id: str
    call: SelectCall
    arrived: float  # by the monotonic clock
    sizes: list[Mapping[str, int]]
    was_on: set[str]  # the nodes that an instance which moves is leaving
    asked_at: float = field(default_factory=time.monotonic)  # when the answer was last not there


class OurDaemon:
    """A worker of ours records each decision, with its reason and its time."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def answer(self, question: Question) -> Answer | None:
        age = time.monotonic() - question.arrived
        for each in read_decisions(self._store, question.call.instances[0]):
            is_this_one = each.request_id == question.request_id[:255] and each.time > time.time() - age - 60
            if is_this_one and each.result not in ("claimed", "claim_refused"):
                return Answer(each.node, each.reason, each.duration_ms)
        return None

    def last_answer(self, question: Question) -> Answer | None:
        """Return what can be said once the wait is over. A daemon with no history still leaves its claim."""
        nodes = set(nodes_holding(self._store, question.call.instances[0])) - question.was_on
        return Answer(min(nodes)) if nodes else None


class NovaScheduler(OurDaemon):
    """Nova's scheduler leaves allocations, and its conductor puts a new instance that it refused in cell0."""

    def __init__(self, store: Store, config: Config, placement: PlacementClient) -> None:
        from scheduler_daemon.openstack.api_tables import ApiTables
        from scheduler_daemon.openstack.databases import Databases

        super().__init__(store)
        self._placement, self._api = placement, ApiTables(Databases(config).api())

    def answer(self, question: Question) -> Answer | None:
        if answer := super().answer(question):
            return answer  # a daemon of ours may be serving this cloud
        instances, now = question.call.instances, time.monotonic()
        # It happened between the last look and this one.
        milliseconds = round(500 * (max(question.asked_at - question.arrived, 0) + now - question.arrived), 1)
        # Nova claims for a batch in order, and frees all if one does not fit.
        last = self._new_node(instances[-1], question)
        if last and (node := last if len(instances) == 1 else self._new_node(instances[0], question)):
            request_refresh(self._store, {f"node:{node}", f"node:{last}"})  # as our own claim would
            return Answer(node, milliseconds=milliseconds)
        if self._api.found_a_host(instances[0]) is False:
            return Answer(None, _NOVAS_REASON, milliseconds)
        question.asked_at = now
        return None

    def last_answer(self, question: Question) -> Answer | None:
        if question.call.spec.is_new_to_nova and self._api.found_a_host(question.call.instances[0]):
            return None  # it was deleted before its allocation could be seen
        return Answer(None, f"it claimed nothing; {_NOVAS_REASON}")

    def _new_node(self, instance: str, question: Question) -> str | None:
        answer = self._placement.ask("GET", f"/allocations/{instance}", seconds=_READ_SECONDS)
        if answer.status != 200:
            raise SchedulerUnavailable(
                f"Placement did not show an instance's allocations: {answer.error[:300]}"
            )
        held = {provider: each["resources"] for provider, each in answer.body["allocations"].items()}
        nodes = {node for provider in held if (node := node_with_uuid(self._store, provider))}
        if new := nodes - question.was_on:
            return min(new)
        if held and not nodes:
            return str(min(held))  # a node that the sync does not know
        # On its own node, it is either a resize in place or the old size, given back after a refusal.
        is_resized = sum(map(Counter, held.values()), Counter[str]()) in map(Counter, question.sizes)
        return min(nodes) if nodes and is_resized and not question.call.spec.ignore_hosts else None
