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
from scheduler_daemon.service.preflight import check_servers, review_config, role_warnings
from scheduler_daemon.service.role import Role
from scheduler_daemon.service.supervisor import Supervisor

NAME = "scheduler-daemon"

# Init scripts give these to nova-scheduler.
_LOG_SWITCHES = ("debug", "use_journal", "use_json", "use_syslog")
_LOG_VALUES = ("log_config_append", "log_date_format", "log_dir", "log_file", "syslog_log_facility")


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
    logs = parser.add_argument_group("logging", "these stand for the options of the same names in [DEFAULT]")
    for name_in_config in _LOG_SWITCHES:
        flag = name_in_config.replace("_", "-")
        logs.add_argument(f"--{flag}", action="store_const", const=True)
        logs.add_argument(f"--no{flag}", action="store_const", const=False, dest=name_in_config)
    for name_in_config in _LOG_VALUES:
        logs.add_argument(f"--{name_in_config.replace('_', '-')}", metavar="VALUE")
    return command.exit_status(name, lambda: _serve(parser.parse_args(argv), name))


def _serve(arguments: argparse.Namespace, name: str) -> int:
    role, (files, dirs) = Role(arguments.nova, arguments.shadow), command.config_sources(arguments)
    given = {
        key: value for key in (*_LOG_SWITCHES, *_LOG_VALUES) if (value := getattr(arguments, key)) is not None
    }
    paths, overrides = Config.files_or_default(files, dirs), {"DEFAULT": given} if given else None
    if errors := review_config(paths, dirs, overrides, role).errors:
        raise InvalidInput("; ".join(errors))
    config = Config(paths, dirs, overrides)
    config.make_global()
    policies = PolicyReloader(config)
    with command.service_log(config, name):
        command.log_warnings([*policies.warnings(), *role_warnings(config, role)])
        command.log_warnings(check_servers(config, role))
        Supervisor(policies, role).run()
    return 0
