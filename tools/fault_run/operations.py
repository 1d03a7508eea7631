"""An operator, who lays out racks and tenants' hosts, restores them, and forgets deleted guests."""

import time

from msgspec.structs import replace

from scheduler_daemon import api
from tests.harness.processes import wait_for
from tools.fault_run.conductor import TENANTS
from tools.fault_run.history import Aggregate, Call, Load
from tools.fault_run.rules import OWNER, RACK

_RACKS, _DEDICATED_HOSTS = 4, 2


class Operator:
    def __init__(self, cloud, history, random, standing=None):
        """`standing` is a fleet with the quotas and reservations that every load has too."""
        self._standing = standing or api.FleetSnapshot()
        self._cloud, self._history, self._random = cloud, history, random
        self._aggregates = []

    def rearrange(self):
        names = self._random.sample(list(self._cloud.hosts), len(self._cloud.hosts))
        racks = [
            api.Aggregate(name=f"r{number}", metadata={RACK: f"r{number}"}, hosts=names[number::_RACKS])
            for number in range(_RACKS)
        ]
        owner = {OWNER: self._random.choice(TENANTS)}
        self._aggregates = [*racks, api.Aggregate(name="own", metadata=owner, hosts=names[:_DEDICATED_HOSTS])]
        self.load()

    def load(self):
        start = time.time()
        wait_for(self._try_to_load, "Redis to take the aggregates")
        loaded = {each.uuid: Aggregate(each.metadata, list(each.hosts)) for each in self._aggregates}
        self._history.add(Load(aggregates=loaded, start=start, end=time.time()))

    def forget_deleted_guests(self, host):
        if gone := sorted(host.reported.keys() - host.running.keys()):
            start = time.time()
            result = self._cloud.deployment.run("schedctl", "instance", "forget", *gone)
            # To the checker it is a release, since it may drop claims.
            outcome, name = "error" if result.returncode not in (0, 2) else "unknown", f"forget-{start}"
            self._history.add(
                Call(
                    method="release",
                    request=name,
                    instances=gone,
                    start=start,
                    end=time.time(),
                    outcome=outcome,
                    error=result.stderr,
                )
            )

    def _try_to_load(self):
        try:
            api.load_fleet(self._cloud.config, replace(self._standing, aggregates=self._aggregates))
        except api.SchedulerUnavailable:
            return False
        return True
