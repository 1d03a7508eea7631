import argparse
import logging
import os
import signal

from scheduler_daemon.agent.agent import Agent
from scheduler_daemon.cli import command
from scheduler_daemon.model.text import printable
from scheduler_daemon.service.systemd import Systemd

LOG = logging.getLogger(__name__)

NAME = "scheduler-agent"


def main(argv: list[str] | None = None) -> int:
    description = "Report this machine to the scheduler until SIGTERM. SIGHUP reloads the config."
    try:
        return command.run_service(NAME, description, argv, _report)
    except Exception:
        LOG.exception("Unexpected failure")
        return os.EX_SOFTWARE  # Python's own 1 would tell systemd that the node was taken over


def _report(arguments: argparse.Namespace) -> int:
    config, systemd = command.read_config(arguments), Systemd()
    with command.service_log(config, NAME):
        command.log_warnings(config.warnings())
        agent = Agent(config)
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda *_: agent.stop())
        signal.signal(signal.SIGHUP, lambda *_: agent.reload())
        node = agent.step()
        totals = ", ".join(f"{inventory.total} {name}" for name, inventory in node.inventory.items())
        LOG.info(
            "Ready: reporting %s with %s and %d instances", printable(node.node), totals, len(node.instances)
        )
        systemd.tell("READY=1")
        agent.run(systemd.ping)
        agent.close()
    return 0
