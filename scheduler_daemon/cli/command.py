import argparse
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from scheduler_daemon import __version__
from scheduler_daemon.conf.config import Config
from scheduler_daemon.conf.nova_files import novas_sources
from scheduler_daemon.model.errors import InvalidInput, SchedulerError
from scheduler_daemon.model.text import printable
from scheduler_daemon.service.log_setup import logging_warnings, set_up_logging

_INTERRUPTED, _PIPE_CLOSED = 130, 141


def config_options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(
        "--config-file", action="append", default=[], metavar="FILE", help="may be repeated; later files win"
    )
    parser.add_argument(
        "--config-dir",
        action="append",
        default=[],
        metavar="DIR",
        help="its *.conf files, read after the others",
    )
    return parser


def new_parser(
    name: str, description: str, example: str, options: argparse.ArgumentParser
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=name,
        description=description,
        epilog=f"example: {example}",
        parents=[options],
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    return parser


def run_service(name: str, description: str, argv: list[str] | None, serve: Callable[[Any], int]) -> int:
    parser = new_parser(name, description, f"{name} --config-file FILE", config_options())
    return exit_status(name, lambda: serve(parser.parse_args(argv)))


def config_sources(arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
    files, dirs = arguments.config_file, arguments.config_dir
    return novas_sources(files, dirs) if getattr(arguments, "nova", False) else (files, dirs)


def read_config(arguments: argparse.Namespace) -> Config:
    config = Config(*config_sources(arguments))
    if getattr(arguments, "fleet", None):
        config = config.standalone()
    config.make_global()
    return config


@contextmanager
def service_log(config: Config, name: str) -> Iterator[None]:
    """Set up logging, and copy the error that ends the service to its log file or syslog, if it has one."""
    warnings, given = logging_warnings(config), config.oslo
    set_up_logging(config, name)
    log_warnings(warnings)
    try:
        yield
    except SchedulerError as error:
        if given.log_file or given.log_dir or given.use_syslog or given.log_config_append:
            logging.getLogger(__name__).error("Stopping: %s", printable(str(error)))
        raise


def log_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        logging.getLogger(__name__).warning("%s", printable(warning))


def log_as_a_tool() -> None:
    """Our own warnings go to standard error; a library's would only repeat the error that follows."""
    logging.basicConfig(level=logging.CRITICAL, format="warning: %(message)s")
    logging.getLogger("scheduler_daemon").setLevel(logging.WARNING)


def exit_status(name: str, work: Callable[[], int]) -> int:
    try:
        return work()
    except SchedulerError as error:
        print(f"{name}: {printable(str(error))}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return _INTERRUPTED


def with_checked_output(work: Callable[[], int]) -> int:
    """Run a command that prints, and fail unless all that it printed was written."""
    if sys.stdout is None:
        raise InvalidInput("Standard output is closed")
    if (given := sys.__stdout__) and given is sys.stdout:
        # Unbuffered, as PYTHONUNBUFFERED makes it, Python takes a short write for a whole one.
        # A terminal may lack the characters of names and bars.
        sys.stdout = os.fdopen(given.fileno(), "w", encoding=given.encoding, errors="replace", closefd=False)
    try:
        try:
            return work()
        finally:
            sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains at exit
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        raise InvalidInput(f"{error.filename or 'Cannot write the output'}: {error.strerror}") from None
