import os

# Columns are far too short for threads to pay, and workers already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import sys
from pathlib import Path

from scheduler_daemon.cli import command
from scheduler_daemon.conf import nova_files
from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.service.policy_reloader import PolicyReloader
from scheduler_daemon.service.preflight import check_role, check_servers, review_config
from scheduler_daemon.service.role import Role
from scheduler_daemon.service.supervisor import Supervisor

NAME = "scheduler-daemon"

_LOG_OPTIONS = ("debug", "log_file", "log_dir")  # which init scripts give to nova-scheduler


def main(argv: list[str] | None = None) -> int:
    is_link = Path(sys.argv[0]).name == nova_files.PROGRAM
    name = nova_files.PROGRAM if is_link else NAME
    description = "Serve select_destinations until SIGTERM. SIGHUP reloads the policy from the config."
    parser = command.new_parser(name, description, f"{name} --config-file FILE", command.config_options())
    parser.add_argument(
        "--nova",
        action="store_true",
        default=is_link,
        help="take nova-scheduler's place: read its files, and run the sync too",
    )
    parser.add_argument(
        "--shadow",
        action="store_true",
        help="decide beside the serving scheduler, and never reply or claim; see `schedctl shadow`",
    )
    parser.add_argument("--debug", "-d", action="store_const", const=True, help="log in detail")
    parser.add_argument("--log-file", "--logfile", metavar="FILE", help="log to this file")
    parser.add_argument("--log-dir", "--logdir", metavar="DIR", help="log to a file in this folder")
    return command.exit_status(name, lambda: _serve(parser.parse_args(argv), name))


def _serve(arguments: argparse.Namespace, name: str) -> int:
    role, files, dirs = Role(arguments.nova, arguments.shadow), arguments.config_file, arguments.config_dir
    if role.nova:
        files, dirs = nova_files.novas_sources(files, dirs)
        if not (files or dirs):
            raise InvalidInput(
                "There is no nova.conf in /etc/nova or Nova's other places; give --config-file"
            )
    given = {key: value for key in _LOG_OPTIONS if (value := getattr(arguments, key))}
    files, overrides = Config.files_or_default(files, dirs), {"DEFAULT": given} if given else None
    if errors := review_config(files, dirs, overrides).errors:
        raise InvalidInput("; ".join(errors))
    config = Config(files, dirs, overrides)
    config.make_global()
    policies, warnings = PolicyReloader(config), check_role(config, role)
    command.log_as_a_service(config, name)
    command.log_warnings([*policies.warnings(), *warnings])
    command.log_warnings(check_servers(config, role))
    Supervisor(policies, role).run()
    return 0
