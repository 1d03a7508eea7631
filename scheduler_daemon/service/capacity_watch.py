"""Counting the room for the flavors that the config names, and warning when it runs low."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fit.request import mentioned_instances
from scheduler_daemon.messaging.notifications import Notifications, Shortage
from scheduler_daemon.model.errors import InvalidRequest, PluginError
from scheduler_daemon.model.text import printable
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.planning.capacity import room_for
from scheduler_daemon.planning.watched_flavors import WatchedFlavor
from scheduler_daemon.service.claimer import Claimer
from scheduler_daemon.store.connection import Store
from scheduler_daemon.store.feed import Lookup

LOG = logging.getLogger(__name__)


@dataclass
class CapacityWatch:
    flavors: list[WatchedFlavor]
    store: Store
    claimer: Claimer
    current_policy: Callable[[], Policy]
    notifications: Notifications
    tally: Tally

    def count(self) -> None:
        fits = {}
        for flavor in self.flavors:
            try:
                fits[flavor.name] = self._count(flavor)
            except (InvalidRequest, PluginError) as error:
                LOG.warning("Cannot count the room for %r: %s", flavor.name, printable(str(error)))
        self.tally.set_all("capacity_fits", fits)

    def _count(self, flavor: WatchedFlavor) -> int:
        spec = flavor.call.spec
        with self.claimer.lock:
            found = self.claimer.reader.catch_up(Lookup(mentioned_instances(flavor.call), spec.group_uuid))
            room = room_for(self.current_policy(), self.claimer.table, spec, found)
        is_low = room.fits < flavor.threshold
        if self.store.run("capacity", flavor=flavor.name, low=is_low, at=round(found.now * 1000)):
            LOG.warning("There is room for only %d more of %r", room.fits, flavor.name)
            runs_out = next(iter(room.limits(room.eligible)), None)
            self.notifications.send(Shortage(flavor.name, room.fits, flavor.threshold, runs_out))
        return room.fits
