"""Calling the scheduler as a careful conductor does, with every attempt recorded."""

import itertools
import time
import uuid
from dataclasses import dataclass

from scheduler_daemon import api
from tools.fault_run.history import Call, Holding
from tools.fault_run.rules import RACK

_TIMEOUT_SECONDS = 2
_HASTY_TIMEOUT_SECONDS = 0.002  # a caller that repeats this soon races its own first copy
_HASTY_SHARE = 0.05
_RETRY_SECONDS = 0.2
_OUTCOMES = {
    api.NoValidHost: "no room",
    api.RequestSuperseded: "superseded",
    api.SchedulerBusy: "busy",
    api.SchedulerUnavailable: "unknown",
}


@dataclass(frozen=True)
class Request:
    method: str
    name: str
    instances: list[str]
    context: api.Context
    holding: Holding | None = None
    ignored: str | None = None
    tenant: str | None = None
    target: api.Selection | None = None


class Caller:
    """It is shared by all conductors."""

    def __init__(self, config, setup, history, stopping):
        self.selects = 0
        self.last_decision_start = 0.0
        self._setup, self._history, self._stopping = setup, history, stopping
        self._patient = api.SchedulerClient(config, timeout=_TIMEOUT_SECONDS)
        self._hasty = api.SchedulerClient(config, timeout=_HASTY_TIMEOUT_SECONDS)
        self._numbers = {method: itertools.count(1) for method in ("select", "claim", "release")}

    def request(self, method, instances, **details):
        number = next(self._numbers[method])
        if method == "select":
            self.selects = max(self.selects, number)
        context = api.Context(request_id=f"req-{uuid.uuid4()}")
        return Request(method, f"{method}-{number}", instances, context, **details)

    def send(self, request, random):
        """Repeats until there is an answer. Returns None for a refusal."""
        client = self._hasty if random.random() < _HASTY_SHARE else self._patient
        while not self._stopping.is_set():
            outcome, answer = self._attempt(client, request)
            if outcome not in ("unknown", "busy"):
                return answer
            if client is self._patient:
                self._stopping.wait(_RETRY_SECONDS)
            client = self._patient
        return None

    def send_and_leave(self, request):
        self._attempt(self._hasty, request)

    def close(self):
        self._patient.close()
        self._hasty.close()

    def _attempt(self, client, request):
        start, answer, problem = time.time(), None, ""
        try:
            answer = self._invoke(client, request) or None
            outcome = "done" if answer else "no room"
        except api.SchedulerError as error:
            outcome, problem = _OUTCOMES.get(type(error), "error"), str(error)
        end, nodes = time.time(), [request.target.node] if request.target else []
        timeout = _HASTY_TIMEOUT_SECONDS if client is self._hasty else _TIMEOUT_SECONDS
        if end - start > timeout and outcome != "error":
            # oslo.messaging sends a call again when the broker is slow to confirm it, so a copy may yet run.
            outcome, answer = "unknown", None
        if request.method == "select" and outcome in ("done", "no room"):
            self.last_decision_start = max(self.last_decision_start, start)
            nodes = [primary.node for primary, *_ in answer or ()]
        self._history.add(
            Call(
                method=request.method,
                request=request.name,
                instances=request.instances,
                start=start,
                end=end,
                outcome=outcome,
                holding=request.holding,
                ignored=request.ignored,
                nodes=nodes,
                error=problem,
                tenant=request.tenant,
            )
        )
        return outcome, answer

    def _invoke(self, client, request):
        instances, context = request.instances, request.context
        if request.method == "select":
            return client.select_destinations(self._spec(request), instances, context=context)
        if request.method == "claim":
            return client.claim(self._spec(request), *instances, request.target.node_uuid, context=context)
        client.release(instances, context=context)
        return True

    def _spec(self, request):
        (vcpus, memory_mb), group = request.holding.size, request.holding.group
        most, in_rack = self._setup.groups.get(group), self._setup.in_rack.get(group)
        rules = api.GroupRules(most, in_rack and RACK, in_rack)
        policy = "anti-affinity" if most else "affinity"
        return api.RequestSpec(
            # A claim keeps its flavor's name, so the checker can tell which request made it.
            flavor=api.Flavor(name=request.name, vcpus=vcpus, memory_mb=memory_mb),
            instance_group=group and api.ServerGroup(policy=policy, uuid=group, rules=rules),
            project_id=request.tenant,
            ignore_hosts=[request.ignored] if request.ignored else [],
        )
