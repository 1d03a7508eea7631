"""A shadow decides on a copy of each request. It never replies, claims or notifies."""

import logging
import threading
import time
from contextlib import suppress

import numpy as np

from scheduler_daemon.engine.deciding import decide
from scheduler_daemon.engine.decision import DecisionInputs
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.messaging.request_copies import RequestCopies
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import SchedulerError, as_scheduler_error
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.shadow import Answer, Comparison
from scheduler_daemon.model.text import printable
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.openstack.placement import PlacementClient
from scheduler_daemon.openstack.routed_networks import RoutedNetworks
from scheduler_daemon.service.chores import TICK_SECONDS, Chores
from scheduler_daemon.service.policy_reloader import PolicyReloader
from scheduler_daemon.shadow.comparing import Comparer, Trial
from scheduler_daemon.shadow.serving import NovaScheduler, OurDaemon, Question
from scheduler_daemon.shadow.verdicts import Verdicts, sizes_of, take_back
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.feed import FeedReader, Lookup, StoreOnHold
from scheduler_daemon.store.mirror import StoreMirror
from scheduler_daemon.store.refresh_requests import await_refresh, await_sync
from scheduler_daemon.store.shadow import add_comparisons

LOG = logging.getLogger(__name__)

_LOOK_SECONDS = 0.05
_MOST_LOCATED = 1000  # instances of later requests
_LONGEST_REASON = 2000


class Shadow:
    def __init__(self, policies: PolicyReloader, tally: Tally) -> None:
        config, settings = policies.config, policies.config.settings
        self._policies, self._tally, self._store = policies, tally, Store(settings)
        # Read-only, or its own claim_ttl and service_down_time would end the daemon's claims and nodes.
        self._reader = FeedReader(self._store, StoreMirror, read_only=True)
        self._copies, self._random, self._lock = (
            RequestCopies(config),
            np.random.default_rng(),
            threading.Lock(),
        )
        self._networks: RoutedNetworks | None = None
        serving = OurDaemon(self._store)
        if settings.in_nova_cloud:
            placement = PlacementClient(config)
            self._networks, serving = (
                RoutedNetworks(config, placement, self._store),
                NovaScheduler(self._store, config, placement),
            )
        self._comparer = Comparer(self._store, serving, settings.shadow.wait, is_paced=settings.in_nova_cloud)
        self._chores = Chores({self._comparer.look: _LOOK_SECONDS, self._check_health: TICK_SECONDS})

    def start(self) -> None:
        """Decide until stopped."""
        if self._networks:
            await_sync(self._store)
        self._chores.start()
        self._keep_up()
        self._copies.start()
        while not self._chores.stopping.is_set():
            copy = self._copies.take(TICK_SECONDS)
            with self._lock:
                try:
                    if not copy:
                        self._keep_up()
                    elif isinstance(copy.call, SchedulerError):
                        self._note_unreadable(copy.context, copy.call)
                    elif copy.call.claims:
                        self._comparer.add(self._try(copy.context, copy.call, copy.arrived))
                except SchedulerError as error:
                    LOG.warning("%s", printable(str(error)))

    def stop(self) -> None:
        self._copies.stop()
        self._chores.stop()

    def reload(self) -> None:
        with self._lock:
            self._policies.reload_config()

    def _check_health(self) -> None:
        self._tally.set("consuming", self._copies.is_consuming)
        self._tally.set("tick", time.monotonic())
        self._policies.check_policy_file()

    def _keep_up(self) -> None:
        with suppress(SchedulerError):  # each request records that the store is away
            self._reader.catch_up()

    def _note_unreadable(self, context: Context, error: SchedulerError) -> None:
        LOG.warning("Would refuse a request: %s", printable(str(error)))
        comparison = Comparison(
            time=round(time.time(), 3),
            policy=self._policies.current().version,
            request_id=context.request_id[:255],
            instance="",
            result="not_compared",
            serving=Answer(None, "its answer is not known: the shadow could not read the request"),
            shadow=Answer(None, str(error)[:_LONGEST_REASON]),
        )
        add_comparisons(self._store, [comparison])

    def _try(self, context: Context, call: SelectCall, arrived: float) -> Trial:
        policy, started = self._policies.current(), time.monotonic()
        question = Question(context.request_id, call, arrived, sizes_of(policy, call), set(), arrived)
        trial = Trial(
            question, policy.version, policy.settings.filter_scheduler.host_subset_size, Answer(), None
        )
        deadline = started + policy.settings.scheduler.request_deadline
        inputs = DecisionInputs(context, self._random, deadline)
        try:
            if self._networks and policy.settings.scheduler.query_placement_for_routed_network_aggregates:
                call = self._networks.resolve(call)
                question.sizes = sizes_of(policy, call)
            decision = decide(policy, (view := self._view_before(policy, call)).fork(), call, inputs)
            if decision.failure and self._networks:  # as a worker does
                await_refresh(self._store, deadline)
                decision = decide(policy, (view := self._view_before(policy, call)).fork(), call, inputs)
            milliseconds = round(1000 * (time.monotonic() - started), 3)
            question.was_on = set(view.locations.reported.get(call.instances[0], ()))
            node = None if decision.failure else decision.selections[0][0].node
            trial.answer = Answer(node, str(decision.failure or "")[:_LONGEST_REASON], milliseconds)
            trial.verdicts = Verdicts.of(policy, view, context, call)
        except Exception as error:
            if not isinstance(error, SchedulerError):
                LOG.exception("Unexpected failure")
            trial.answer = Answer(None, str(as_scheduler_error(error))[:_LONGEST_REASON])
        return trial

    def _view_before(self, policy: Policy, call: SelectCall) -> PlanningView:
        """Return the fleet without what was claimed for this call, or for those that came after it."""
        later = [uuid for each in self._copies.waiting() for uuid in each.instances][:_MOST_LOCATED]
        locations = self._reader.catch_up(Lookup([*call.mentioned_instances(), *later], call.spec.group_uuid))
        if self._reader.hold:
            raise StoreOnHold(self._reader.hold)
        view = PlanningView(self._reader.copy, locations)
        for uuid in self._reader.overdue.claims:
            view.release(uuid)
        take_back(policy, view, [call, *self._copies.waiting()])
        return view
