"""A sync in this process, and the store that it fills."""

import threading
import time

from scheduler_daemon.conf.config import Config
from scheduler_daemon.openstack.sync import Sync
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.refresh_requests import await_refresh, request_refresh
from scheduler_daemon.store.snapshots import read_snapshot


class Mirroring:
    def __init__(self, deployment, cloud):
        self.deployment, self._running = deployment, []
        # So that a test passes by the sign that it names, and not by a timer that would catch anything.
        deployment.configure(**cloud.conf, nova_sync={"placement_interval": 600, "sweep_interval": 86400})
        self.store = Store(self.config.settings)

    @property
    def config(self):
        return Config([self.deployment.config_file])

    def start(self, **sections):
        """Returns after the first pass."""
        self.deployment.configure(**sections)
        sync = Sync(self.config)
        thread = threading.Thread(target=sync.run, args=[lambda: None])
        self._running.append((sync, thread))
        thread.start()
        self.refresh()

    def stop(self):
        while self._running:
            sync, thread = self._running.pop()
            sync.stop()
            thread.join()

    def prompt(self, *subjects):
        request_refresh(self.store, subjects)

    def refresh(self):
        """As a worker does before it answers NoValidHost."""
        await_refresh(self.store, time.monotonic() + 60)

    @property
    def snapshot(self):
        return read_snapshot(self.store)

    @property
    def entries(self):
        return {entry.report.host: entry for entry in self.snapshot.nodes}

    def node(self, host):
        return self.entries[host].report

    def instances(self, host):
        return {each.uuid: each for each in self.node(host).instances}

    def held(self, host):
        return {uuid: each.resources for uuid, each in self.instances(host).items()}
