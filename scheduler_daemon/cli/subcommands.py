"""Declaring schedctl's subcommands."""

import argparse
from collections.abc import Callable
from typing import Any

from scheduler_daemon.cli.command import config_options
from scheduler_daemon.conf.config import Config

Run = Callable[[argparse.Namespace, Config], int]


def shared_options() -> argparse.ArgumentParser:
    parser = config_options()
    parser.add_argument("-f", "--format", choices=("table", "json"), default="table", help="default: table")
    return parser


class Subcommands:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._choices: Any = parser.add_subparsers(metavar="COMMAND", required=True)

    def add(self, name: str, run: Run, summary: str, example: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = self._choices.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example: schedctl {example}",
            parents=[shared_options()],
            allow_abbrev=False,
        )
        parser.set_defaults(run=run)
        return parser

    def group(self, name: str, summary: str) -> "Subcommands":
        return Subcommands(self._choices.add_parser(name, help=summary, description=summary))
