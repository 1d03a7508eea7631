import argparse

import shtab

from scheduler_daemon.cli import (
    aggregates,
    audit,
    capacity,
    claims,
    command,
    config_check,
    explain,
    fleet,
    hosts,
    instances,
    plan,
    quotas,
    reservations,
    shadow,
    simulate,
    status,
    why,
)
from scheduler_daemon.cli.subcommands import Subcommands, shared_options

NAME = "schedctl"


def main(argv: list[str] | None = None) -> int:
    return command.exit_status(NAME, lambda: command.with_checked_output(lambda: _run(argv)))


def _run(argv: list[str] | None) -> int:
    # The shared options are taken out first, so they may stand on either side of a subcommand.
    shared_parser = shared_options()
    shared_parser.prog = NAME
    shared, rest = shared_parser.parse_known_args(argv)
    arguments = new_parser().parse_args(rest)
    vars(arguments).update(vars(shared))
    command.log_as_a_tool()
    return int(arguments.run(arguments))


def new_parser() -> argparse.ArgumentParser:
    example = f"{NAME} explain --fleet fleet.yaml --vcpus 4 --ram 8G"
    parser = command.new_parser(NAME, "Inspect and change the scheduler's fleet.", example, shared_options())
    subcommands = Subcommands(parser)
    questions = (status, why, explain, capacity, plan, simulate, shadow)
    changes = (hosts, aggregates, quotas, reservations, instances, claims)
    for module in (*questions, *changes, fleet, audit, config_check):
        module.add_to(subcommands)
    example = f"completion bash > /etc/bash_completion.d/{NAME}"
    completion = subcommands.add_without_config(
        "completion", _completion, "print a shell's completion script", example
    )
    completion.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)
    return parser


def _completion(arguments: argparse.Namespace) -> int:
    parser = new_parser()
    _mark_paths(parser)
    print(shtab.complete(parser, arguments.shell))
    return 0


def _mark_paths(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if action.metavar in ("FILE", "DIR"):
            action.complete = shtab.FILE if action.metavar == "FILE" else shtab.DIRECTORY  # type: ignore[attr-defined]
        for subparser in action.choices.values() if isinstance(action.choices, dict) else ():
            if isinstance(subparser, argparse.ArgumentParser):
                _mark_paths(subparser)
