import os
import random
import time
from collections.abc import Collection
from pathlib import Path

import msgspec

from scheduler_daemon.api import Config, Instance, NodeTakenOver, Reporter, SchedulerBusy, Selection

_TRIES = 50


class BuildFailed(Exception):
    pass


class Computes:
    """These simulated hosts keep no state but their last report, and change it through the real reporter.

    A node with a real agent is never taken from it. If that agent is this config's, the stub writes to its
    directory of instances, as a hypervisor's hook would.
    """

    def __init__(
        self, config: Config, reporter: Reporter, failing_hosts: Collection[str] = (), failing_builds: int = 0
    ) -> None:
        self.failing_builds = failing_builds
        self._failing_hosts = failing_hosts
        self._reporter = reporter
        settings = config.settings
        self._local_node = settings.agent.node or settings.general.host
        self._local_directory = Path(settings.agent.instances_dir)

    def build(self, selection: Selection, instance: Instance) -> bool:
        """Build the instance, or return False if the node has a real agent, which must build it."""
        if (
            self.failing_builds > 0
            or selection.host in self._failing_hosts
            or selection.node in self._failing_hosts
        ):
            self.failing_builds -= 1
            raise BuildFailed
        return self.put(selection.node, instance.uuid, instance)

    def destroy(self, node: str, uuid: str, *, has_real_agent: bool) -> bool:
        return self._put_file(node, uuid, None) if has_real_agent else self.put(node, uuid, None)

    def put(self, node: str, uuid: str, instance: Instance | None) -> bool:
        """Have a node report the instance, or with None stop. Return False if its own agent must."""
        for _ in range(_TRIES):
            try:
                report = self._reporter.register(node)
            except NodeTakenOver:
                return self._put_file(node, uuid, instance)
            if report is None:
                raise BuildFailed
            instances = [each for each in report.instances if each.uuid != uuid] + (
                [instance] if instance else []
            )
            try:
                self._reporter.report(msgspec.structs.replace(report, instances=instances))
            except NodeTakenOver:  # another stub read the node after we did; read it again
                time.sleep(random.uniform(0, 0.05))
            else:
                return True
        raise SchedulerBusy(f"Other stubs keep changing the simulated node {node!r}")

    def _put_file(self, node: str, uuid: str, instance: Instance | None) -> bool:
        if node != self._local_node or not os.access(self._local_directory, os.W_OK):
            return False
        path = self._local_directory / f"{uuid}.json"
        if instance is None:
            existed = path.exists()
            path.unlink(missing_ok=True)
            return existed
        draft = path.with_name(f".{path.name}")
        draft.write_bytes(msgspec.json.encode(instance))
        draft.replace(path)
        return True
