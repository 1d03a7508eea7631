"""The loop that keeps one host's report current."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from scheduler_daemon.agent.instance_files import InstanceFiles
from scheduler_daemon.agent.machine import Machine
from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import InvalidInput, SchedulerError, SchedulerUnavailable
from scheduler_daemon.model.node import Instance, Node
from scheduler_daemon.model.text import printable
from scheduler_daemon.store.reporter import Reporter, checked

if TYPE_CHECKING:
    from scheduler_daemon.agent.hypervisor import Hypervisor

LOG = logging.getLogger(__name__)


class Agent:
    def __init__(self, config: Config) -> None:
        self._reporter = Reporter(config)
        self._stopping = self._reloading = False
        self._sent: Node | None = None
        self._next_beat = 0.0
        self._hypervisor: Hypervisor | None = None
        self._configure(config, [])
        # Only a config that gives a good report may take the node from another agent.
        last = self._reporter.register(self._machine.node_name)
        self._uuid = last.uuid if last else ""  # requests and operators may already know the node by it
        self._configure(config, last.instances if last else [])

    def _configure(self, config: Config, last_reported: list[Instance]) -> None:
        directory = config.settings.agent.instances_dir
        with suppress(OSError):  # listing it names the cause
            Path(directory).mkdir(parents=True, exist_ok=True)
        machine, hypervisor = Machine(config.settings, last_reported), _hypervisor(config)
        files = InstanceFiles(directory, last_reported, sizes_optional=hypervisor is not None)
        try:
            files.refresh()
            checked(machine.report(files.instances, hypervisor.survey() if hypervisor else None, ""))
        except SchedulerError:
            if hypervisor:
                hypervisor.close()
            raise
        if self._hypervisor:
            self._hypervisor.close()
        self._config, self._machine, self._files, self._hypervisor = config, machine, files, hypervisor
        self._next_beat = 0.0

    def step(self) -> Node:
        """Send what has changed, and a heartbeat if one is due. A host that cannot be read gets neither."""
        due = time.monotonic() >= self._next_beat
        if due:
            self._machine.measure_load()
        hypervisor = self._hypervisor
        if self._files.refresh() or due or self._sent is None or (hypervisor and hypervisor.has_news):
            sent, self._sent = self._sent, None
            survey = hypervisor.survey() if hypervisor else None
            node = self._machine.report(self._files.instances, survey, self._uuid)
            if node != sent:
                self._reporter.report(node)
            elif due:
                self._reporter.heartbeat()
            self._sent = node
        if due:
            self._next_beat = time.monotonic() + self._config.settings.general.report_interval
        return self._sent

    def run(self, on_tick: Callable[[], object]) -> None:
        """Until `stop`, or until another agent takes the node over."""
        trouble = None
        while not self._stopping:
            before, trouble = trouble, None
            try:
                if self._reloading:
                    self._reload_config()
                self.step()
            except (SchedulerUnavailable, InvalidInput) as error:
                trouble = printable(str(error))
            if trouble != before:
                LOG.log(logging.WARNING if trouble else logging.INFO, "%s", trouble or "Reporting again")
            on_tick()
            settings = self._config.settings
            time.sleep(min(settings.agent.poll_interval, settings.general.report_interval, 1))

    def close(self) -> None:
        if self._hypervisor:
            self._hypervisor.close()
        self._reporter.close()

    def stop(self) -> None:
        """Safe in a signal handler, as `reload` is."""
        self._stopping = True

    def reload(self) -> None:
        self._reloading = True

    def _reload_config(self) -> None:
        self._reloading = False
        config = self._config.reread()
        if Machine(config.settings, []).node_name != self._machine.node_name:
            raise InvalidInput("The node's name can change only with a restart; keeping the old config")
        self._configure(config, self._machine.instances)
        LOG.info("Reloaded the config")


def _hypervisor(config: Config) -> "Hypervisor | None":
    if not (uri := config.settings.agent.libvirt_uri):
        return None
    try:
        from scheduler_daemon.agent.hypervisor import Hypervisor
    except ImportError as error:
        raise InvalidInput(
            f"[agent] libvirt_uri needs scheduler-daemon[libvirt] installed: {error}"
        ) from None
    return Hypervisor(uri)
