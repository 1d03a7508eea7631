import argparse
from collections.abc import Callable
from typing import Any

from scheduler_daemon.cli.command import config_options, read_config
from scheduler_daemon.conf.config import Config
from scheduler_daemon.formats import typed
from scheduler_daemon.model.fields import MAX_AMOUNT, Label, Uuid
from scheduler_daemon.model.sharing import PlainName, QuotaClass

Run = Callable[[argparse.Namespace, Config], int]


def shared_options() -> argparse.ArgumentParser:
    parser = config_options()
    parser.add_argument("-f", "--format", choices=("table", "json"), default="table", help="default: table")
    parser.add_argument("--nova", action="store_true", help="read the files that nova-scheduler would")
    return parser


class Subcommands:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._choices: Any = parser.add_subparsers(metavar="COMMAND", required=True)

    def add(self, name: str, run: Run, summary: str, example: str) -> argparse.ArgumentParser:
        parser = self._parser(name, summary, example)
        parser.set_defaults(run=lambda arguments: run(arguments, read_config(arguments)))
        return parser

    def add_without_config(
        self, name: str, run: Callable[[argparse.Namespace], int], summary: str, example: str
    ) -> argparse.ArgumentParser:
        parser = self._parser(name, summary, example)
        parser.set_defaults(run=run)
        return parser

    def group(self, name: str, summary: str, example: str) -> "Subcommands":
        return Subcommands(self._parser(name, summary, example))

    def _parser(self, name: str, summary: str, example: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = self._choices.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example: schedctl {example}",
            parents=[shared_options()],
            allow_abbrev=False,
        )
        return parser


def count_argument(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= MAX_AMOUNT):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, got {text!r}")
    return int(text)


def amount_argument(text: str) -> int:
    if not (text.isdecimal() and int(text[:12]) <= MAX_AMOUNT):
        raise argparse.ArgumentTypeError(f"expected a whole number from 0, got {text!r}")
    return int(text)


def label_argument(text: str) -> str:
    return _checked(text, Label)


def name_argument(text: str) -> str:
    return _checked(text, PlainName)


def quota_class_argument(text: str) -> str:
    return _checked(
        f"PCI:{text[4:].lower()}" if text.upper().startswith("PCI:") else text.upper(), QuotaClass
    )


def uuid_argument(text: str) -> str:
    return _checked(text, Uuid).lower()


def _checked(text: str, kind: Any) -> str:
    try:
        return str(typed.parse(text, kind))
    except typed.FieldError as error:
        raise argparse.ArgumentTypeError(error.problem) from None


def pair_argument(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    return key, value
