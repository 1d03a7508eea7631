"""A request catches up, decides, claims and confirms, until a plan holds."""

from typing import Protocol

from msgspec.structs import replace

from scheduler_daemon.engine.deciding import decide
from scheduler_daemon.engine.decision import Decision
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.messaging.notifications import RequestEvents
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.request import SelectCall, leading_its_group
from scheduler_daemon.service.attempts import Attempts, CircuitBreaker
from scheduler_daemon.service.repeats import with_earlier_claims
from scheduler_daemon.service.shared_mirror import SharedMirror
from scheduler_daemon.store.claims import Claimant, Provenance
from scheduler_daemon.store.feed import Lookup


class Mode(Protocol):
    breaker: CircuitBreaker | None

    def prepare(self, policy: Policy, context: Context, call: SelectCall) -> SelectCall: ...
    def confirm(self, context: Context, call: SelectCall, decision: Decision, attempts: Attempts) -> None: ...


class Scheduler:
    def __init__(self, mirror: SharedMirror, mode: Mode) -> None:
        self._mirror, self._mode = mirror, mode

    def schedule(
        self,
        policy: Policy,
        context: Context,
        call: SelectCall,
        events: RequestEvents | None = None,
        only_node: str | None = None,
        leads_group: bool = False,
    ) -> Decision:
        """Choose hosts for a call and claim them, trying again whenever a claim is refused.

        `only_node` is the UUID of the node that a direct claim must use. With `leads_group`, the instance may
        leave its affinity group's host.
        """
        group = call.spec.instance_group
        if group and not call.spec.group_uuid:  # nothing else records who is in a group that has no name
            group = replace(group, members=sorted({*group.members, *(call.instance_uuids or ())}))
        call = replace(call, spec=leading_its_group(call.spec)) if leads_group else call
        claimant = (
            Claimant.of_direct_claim(call, context, only_node)
            if only_node
            else Claimant.of_select(call, context)
        )
        attempts = Attempts(policy.settings.scheduler.request_deadline, self._mode.breaker)
        for attempt in attempts:
            with attempt:
                call = self._mode.prepare(policy, context, call)
                project_id, draws = call.spec.project_id or context.project_id, bool(call.spec.reservation)
                lookup = Lookup(
                    call.mentioned_instances(), call.spec.group_uuid, claimant.request, project_id, draws
                )
                with self._mirror.caught_up(policy, lookup, attempts.deadline) as turn:
                    if events:
                        events.start(turn.view.aggregates_of_zone)
                    inputs = attempts.inputs(context, call, turn)
                    inputs = with_earlier_claims(inputs, policy, turn.view, call, claimant, only_node)
                    decision = decide(policy, turn.view, call, inputs)
                    remembered = replace(call.spec, project_id=project_id, instance_group=group)
                    turn.claim(decision, claimant, Provenance(remembered, policy.version), project_id)
                self._mode.confirm(context, call, decision, attempts)
        decision.attempts = attempts.number
        return decision
