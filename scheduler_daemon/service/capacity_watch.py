import logging
import threading

from scheduler_daemon.analysis.capacity import room_for
from scheduler_daemon.analysis.moves.failover import failover, failure_domains
from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.analysis.watched_flavors import WatchedFlavor
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.messaging.notification_sender import Sender
from scheduler_daemon.messaging.notifications import Shortage
from scheduler_daemon.model.errors import InvalidRequest, PluginError, SchedulerError
from scheduler_daemon.model.text import printable
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.service.chores import Chores
from scheduler_daemon.service.policy_reloader import PolicyReloader
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.feed import FeedReader, Lookup, StoreOnHold
from scheduler_daemon.store.mirror import StoreMirror
from scheduler_daemon.store.shortages import note_room
from scheduler_daemon.store.snapshots import read_snapshot

LOG = logging.getLogger(__name__)


class CapacityWatch:
    """The watch has a mirror of its own, so that counting holds up no request. A daemon has at most one."""

    def __init__(self, policies: PolicyReloader, tally: Tally, sender: Sender) -> None:
        self._policies, self._tally, config = policies, tally, policies.config
        self._store = Store(config.settings)
        self._reader = FeedReader(self._store, StoreMirror, read_only=True)
        self._sender = sender
        self._lock = threading.Lock()
        options = config.settings.capacity
        chores = {self._count_all: options.interval, self._check_failover: options.failover_interval}
        self._chores = Chores({chore: seconds for chore, seconds in chores.items() if seconds})

    def start(self) -> None:
        self._chores.start()

    def stop(self) -> None:
        self._chores.stop()
        self._sender.close()
        self._store.close()

    def reload(self) -> None:
        with self._lock:
            self._policies.reload_config()

    def _count_all(self) -> None:
        self._policies.check_policy_file()
        fits = {}
        for flavor in self._policies.watched_flavors:
            try:
                with self._lock:
                    fits[flavor.name] = self._count(flavor)
            except (InvalidRequest, PluginError) as error:
                LOG.warning("Cannot count the room for %r: %s", flavor.name, printable(str(error)))
        self._tally.set_all("capacity_fits", fits)

    def _check_failover(self) -> None:
        with self._lock:
            # The next count reads the fleet again, so that the watch never holds two copies of it.
            self._reader = FeedReader(self._store, StoreMirror, read_only=True)
            try:
                planner = Planner(self._policies.current(), read_snapshot(self._store))
                failures = failover(planner, failure_domains(planner.view, None, ""), lambda _: None)
            except SchedulerError as error:
                self._tally.set_all("failover_hosts_not_survived", {})  # an old figure would pass for current
                LOG.warning("Cannot check failover: %s", printable(str(error)))
                return
        self._tally.set("failover_hosts_not_survived", len(failures))

    def _count(self, flavor: WatchedFlavor) -> int:
        spec = flavor.call.spec
        locations = self._reader.catch_up(
            Lookup(
                flavor.call.mentioned_instances(),
                spec.group_uuid,
                project=spec.project_id,
                draws=bool(spec.reservation),
            )
        )
        if self._reader.hold:
            raise StoreOnHold(self._reader.hold)
        room = room_for(self._policies.current(), PlanningView(self._reader.copy, locations), spec)
        if note_room(self._store, flavor.name, is_low=room.fits < flavor.threshold, counted_at=locations.now):
            LOG.warning("There is room for only %d more of %r", room.fits, flavor.name)
            runs_out = next(iter(room.limits(room.eligible)), None)
            self._sender.notifiers.warn(Shortage(flavor.name, room.fits, flavor.threshold, runs_out))
        return room.fits
