"""Compute hosts that run whatever they are given, each with an agent that can die."""

import threading
import time

from scheduler_daemon import api
from tools.fault_run.history import POOLS, Report


class Host:
    def __init__(self, name, capacity, config, history):
        self.name = name
        self.running, self.reported = {}, {}
        self._inventory = dict(zip(POOLS, map(api.Inventory, capacity), strict=True))
        self._config, self._history = config, history
        self._lock = threading.Lock()
        self._agent = None
        self._agent_returns_at = self._down_at = 0.0

    @property
    def is_silent(self):
        return not self._agent

    @property
    def is_dead(self):
        return self.is_silent and time.monotonic() > self._down_at

    def accept(self, instance, holding):
        """A host without an agent takes no builds."""
        with self._lock:
            if not self._agent:
                return False
            self.running = {**self.running, instance: holding}
            self._tell(self._report)
            return True

    def free(self, instance):
        with self._lock:
            self.running = {name: holding for name, holding in self.running.items() if name != instance}
            if self._agent:
                self._tell(self._report)

    def kill_agent(self, seconds):
        with self._lock:
            self._drop_agent()
            self._agent_returns_at = time.monotonic() + seconds
            self._down_at = time.monotonic() + self._config.settings.general.service_down_time

    def beat(self, stopping):
        while not stopping.wait(self._config.settings.general.report_interval):
            with self._lock:
                if self._agent:
                    self._tell(self._agent.heartbeat)
                elif time.monotonic() >= self._agent_returns_at:
                    self._agent = api.Reporter(self._config)
                    self._tell(self._report)
        self.kill_agent(0)

    def _report(self):
        self.reported = self.running
        instances = [
            api.Instance(name, dict(zip(POOLS, holding.size, strict=True)), holding.group)
            for name, holding in self.running.items()
        ]
        self._agent.report(api.Node(host=self.name, inventory=self._inventory, instances=instances))

    def _tell(self, send):
        start, outcome = time.time(), "done"
        try:
            send()
        except api.SchedulerUnavailable:
            outcome = "unknown"
        except api.NodeTakenOver:
            outcome = "taken over"
            self._drop_agent()
        self._history.add(
            Report(node=self.name, listed=self.running, start=start, end=time.time(), outcome=outcome)
        )

    def _drop_agent(self):
        if self._agent:
            self._agent.close()
            self._agent = None
