import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from scheduler_daemon.agent.instance_files import InstanceFiles
from scheduler_daemon.agent.machine import Machine
from scheduler_daemon.agent.traits import guest_cpu_models
from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import InvalidInput, SchedulerError, SchedulerUnavailable
from scheduler_daemon.model.node import Node
from scheduler_daemon.model.text import printable
from scheduler_daemon.store.agent_reporter import AgentReporter
from scheduler_daemon.store.reporter import checked

if TYPE_CHECKING:
    from scheduler_daemon.agent.hypervisor import Hypervisor

LOG = logging.getLogger(__name__)

_MOST_PROBLEMS = 10
_BEATS_BETWEEN_RESENDS = 6  # no digest shows that Redis has lost the files' times or the problems


class Agent:
    def __init__(self, config: Config) -> None:
        self._reporter = reporter = AgentReporter(config)
        self._stopping = self._reloading = False
        self._sent: Node | None = None
        self._next_beat, self._beats = 0.0, 0
        self._hypervisor: Hypervisor | None = None
        self._rejected_config: list[str] = []
        self._problems: list[str] | None = None
        self._times: dict[str, int] | None = None
        node = Machine(config, None).node_name
        last, times = reporter.last_report(node), reporter.file_times(node)
        # Only a config that gives a good report may take the node from another agent.
        self._configure(config, last, _files(config, last, times))
        had_an_agent, last = reporter.had_an_agent(node), reporter.register(node)
        self._configure(config, last, _files(config, last if had_an_agent else None, times))

    def _configure(self, config: Config, last: Node | None, files: InstanceFiles) -> None:
        machine = Machine(config, last)
        hypervisor = _hypervisor(config, files_only=machine.measures_disk)
        try:
            files.refresh()
            checked(self._read(machine, files, hypervisor))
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
        sent, self._sent = self._sent, None
        try:
            node = self._look(None if due else sent)
        except SchedulerError as error:
            self._report_problems([str(error)], again=True)
            raise
        if node != sent:
            self._reporter.report(node)
        elif due:
            self._reporter.heartbeat()
        self._beats += due
        again = due and not self._beats % _BEATS_BETWEEN_RESENDS
        if (times := self._files.times) != self._times or again:
            self._reporter.report_file_times(node.node, times)
            self._times = times
        self._report_problems(self._machine.problems, again=again)
        self._sent = node
        if due:
            self._next_beat = time.monotonic() + self._config.settings.general.report_interval
        return node

    def _look(self, recent: Node | None) -> Node:
        """Return the node's report: the recent one, unless there is news."""
        hypervisor = self._hypervisor
        if self._files.refresh() or not recent or (hypervisor and hypervisor.has_news):
            return self._read(self._machine, self._files, hypervisor)
        return recent

    def _read(self, machine: Machine, files: InstanceFiles, hypervisor: "Hypervisor | None") -> Node:
        state = hypervisor.read_state() if hypervisor else None
        return machine.report(files, state, partial(self._reporter.instances_on, machine.node_name))

    def _report_problems(self, found: list[str], *, again: bool) -> None:
        problems = [printable(text) for text in (*self._rejected_config, *found)]
        if (more := len(problems) - _MOST_PROBLEMS) > 0:
            problems[_MOST_PROBLEMS - 1 : -1] = [f"{more} more problems"]
        for text in problems:
            if text not in (self._problems or ()):
                LOG.error("%s", text)
        if problems != self._problems or again:
            self._reporter.report_problems(self._machine.node_name, problems)
            self._problems = problems

    def run(self, on_tick: Callable[[], object]) -> None:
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
        """Stop the agent. This is safe in a signal handler, as `reload` is."""
        self._stopping = True

    def reload(self) -> None:
        self._reloading = True

    def _reload_config(self) -> None:
        self._reloading = False
        try:
            config, files, old = self._config.reread(), self._files, self._config.settings.agent
            if Machine(config, None).node_name != self._machine.node_name:
                raise InvalidInput("The node's name can change only with a restart")
            new = config.settings.agent
            if (new.instances_dir, new.libvirt_uri) != (old.instances_dir, old.libvirt_uri):
                files = _files(config, self._machine.last, files.times)
            self._configure(config, self._machine.last, files)
        except SchedulerError as error:
            self._rejected_config = [f"{error}; keeping the old config"]
        else:
            self._rejected_config = []
            LOG.info("Reloaded the config")


def _files(config: Config, last: Node | None, times: dict[str, int]) -> InstanceFiles:
    agent = config.settings.agent
    with suppress(OSError):  # listing it names the cause
        Path(agent.instances_dir).mkdir(parents=True, exist_ok=True)
    # A domain needs no file, so with libvirt only the files that an agent has seen can be missing.
    expected = [
        each for each in (last.instances if last else ()) if each.uuid in times or not agent.libvirt_uri
    ]
    return InstanceFiles(agent.instances_dir, expected, times, sizes_optional=bool(agent.libvirt_uri))


def _hypervisor(config: Config, *, files_only: bool) -> "Hypervisor | None":
    if not (uri := config.settings.agent.libvirt_uri):
        return None
    try:
        from scheduler_daemon.agent.hypervisor import Hypervisor
    except ImportError as error:
        raise InvalidInput(
            f"[agent] libvirt_uri needs scheduler-daemon[libvirt] installed: {error}"
        ) from None
    return Hypervisor(uri, guest_cpu_models(config), files_only=files_only)
