import os

# Columns are far too short for threads to pay, and workers already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import logging

from scheduler_daemon.cli import command
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.text import printable
from scheduler_daemon.service.policy_reloader import PolicyReloader
from scheduler_daemon.service.preflight import check_servers, review_config
from scheduler_daemon.service.supervisor import Supervisor

LOG = logging.getLogger(__name__)

NAME = "scheduler-daemon"


def main(argv: list[str] | None = None) -> int:
    description = "Serve select_destinations until SIGTERM. SIGHUP reloads the policy from the config."
    parser = command.new_parser(
        NAME, description, f"{NAME} --config-file scheduler.conf", command.config_options()
    )
    arguments = parser.parse_args(argv)
    return command.exit_status(NAME, lambda: _serve(arguments))


def _serve(arguments: argparse.Namespace) -> int:
    if errors := review_config(arguments.config_file, arguments.config_dir).errors:
        raise InvalidInput("; ".join(errors))
    config = command.read_config(arguments)
    policies = PolicyReloader(config)
    command.log_as_a_service(config, NAME)
    for warning in policies.warnings():
        LOG.warning("%s", printable(warning))
    for warning in check_servers(config):
        LOG.warning("%s", warning)
    Supervisor(policies).run()
    return 0
