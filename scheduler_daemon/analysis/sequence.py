import numpy as np
from msgspec import structs

from scheduler_daemon.engine.deciding import decide
from scheduler_daemon.engine.decision import DecisionInputs
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.accounts import Charge, added_charges
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import SchedulerBusy
from scheduler_daemon.model.request import SelectCall


class RequestSequence:
    """This places requests one after another, each in the room that the earlier ones left."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._view: PlanningView | None = None
        self._charges: dict[str, Charge] = {}  # by instance
        self.fitted: list[bool] = []

    def add(self, alone: PlanningView, call: SelectCall) -> bool:
        """Place the request if it fits. `alone` is an unused view of the fleet that knows its group."""
        self._view = alone if self._view is None else self._view
        if call.instance_uuids is None and not call.spec.instance_uuid:
            # Made-up names are the same in every request, so each would replace the last one's claims.
            uuids = [
                f"00000000-0000-4000-8000-{len(self.fitted):06}{at:06}" for at in range(len(call.instances))
            ]
            call = structs.replace(call, instance_uuids=uuids)
        context = Context(project_id=call.spec.project_id, user_id=call.spec.user_id)
        inputs = DecisionInputs(context, np.random.default_rng())
        accounts = added_charges(self._charges.values(), alone.locations.accounts)
        view = PlanningView(self._view, structs.replace(alone.locations, accounts=accounts))
        try:
            decision = decide(self._policy, view, call, inputs)
        except SchedulerBusy:  # it would have to wait for an earlier request's victims to stop
            self.fitted.append(False)
            return False
        for claim in decision.plan.placements if decision.plan else ():
            if alone.locations.quotas or alone.reservations:
                self._charges[claim.instance.uuid] = Charge.of([claim.instance])
            self._view.assume(claim.as_claim())
        self.fitted.append(decision.failure is None)
        return self.fitted[-1]
