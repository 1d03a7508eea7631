"""One deployment's config and processes."""

import itertools
import json
import uuid
from pathlib import Path

from tests.harness.processes import Process, command_path, run_command

_ROOT = Path(__file__).parents[2]


def write_config(path, sections):
    lines = []
    for section, options in sections.items():
        lines += [f"[{section}]", *(f"{name} = {value}" for name, value in options.items())]
    path.write_text("\n".join(lines) + "\n")
    return path


class Deployment:
    """It has a key prefix of its own. It imports nothing of the product, so it runs beside Nova too."""

    def __init__(self, folder, redis_url, broker_url="kombu+memory://"):
        self.folder = Path(folder)
        self.config_file = self.folder / "scheduler.conf"
        self.prefix = f"test-{uuid.uuid4().hex[:8]}"
        self._sections = {}
        self._processes = []
        self._numbers = itertools.count()
        self.configure(
            DEFAULT={"transport_url": broker_url, "host": "test-host"},
            scheduler={"workers": 1},
            store={"url": redis_url, "key_prefix": self.prefix},
            agent={"instances_dir": self.folder / "instances"},
        )

    def configure(self, **sections):
        for section, options in sections.items():
            self._sections.setdefault(section, {}).update(options)
        write_config(self.config_file, self._sections)

    def run(self, name, *arguments, **options):
        return run_command(name, *arguments, "--config-file", self.config_file, **options)

    def start(self, name, *arguments, env=None):
        command = [command_path(name), *arguments, "--config-file", self.config_file]
        log = self.folder / f"{name}-{next(self._numbers)}.log"
        self._processes.append(process := Process(command, log, {"PYTHONPATH": str(_ROOT), **(env or {})}))
        return process

    def start_daemon(self, env=None):
        daemon = self.start("scheduler-daemon", env=env)
        daemon.wait_for_log("Ready:", seconds=120)
        return daemon

    def start_agent(self, env=None):
        agent = self.start("scheduler-agent", env=env)
        agent.wait_for_log("Ready:")
        return agent

    def load(self, fleet):
        """A fleet file's path, or its data."""
        if isinstance(fleet, dict):
            (self.folder / "fleet.json").write_text(json.dumps(fleet))
            fleet = self.folder / "fleet.json"
        result = self.run("schedctl", "fleet", "load", fleet)
        assert result.returncode == 0, result.stderr

    def dump(self):
        result = self.run("schedctl", "fleet", "dump", "-f", "json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def close(self):
        for process in self._processes:
            process.kill()
