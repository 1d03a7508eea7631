import os

# Columns are far too short for threads to pay, and workers already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse

from scheduler_daemon.cli import command
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.service.policy_reloader import PolicyReloader
from scheduler_daemon.service.preflight import check_servers, review_config
from scheduler_daemon.service.supervisor import Supervisor

NAME = "scheduler-daemon"


def main(argv: list[str] | None = None) -> int:
    description = "Serve select_destinations until SIGTERM. SIGHUP reloads the policy from the config."
    return command.run_service(NAME, description, argv, _serve)


def _serve(arguments: argparse.Namespace) -> int:
    if errors := review_config(arguments.config_file, arguments.config_dir).errors:
        raise InvalidInput("; ".join(errors))
    config = command.read_config(arguments)
    policies = PolicyReloader(config)
    command.log_as_a_service(config, NAME)
    command.log_warnings(policies.warnings())
    command.log_warnings(check_servers(config))
    Supervisor(policies).run()
    return 0
