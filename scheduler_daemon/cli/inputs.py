import argparse
import re
import sys
from collections.abc import Callable

from scheduler_daemon.cli.output import print_json, progress, warn
from scheduler_daemon.cli.subcommands import pair_argument
from scheduler_daemon.conf.config import Config
from scheduler_daemon.engine.configured_policy import load_policy
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.reserving import with_all_places
from scheduler_daemon.formats import typed
from scheduler_daemon.formats.fleet_file import odd_names, read_fleet_file
from scheduler_daemon.formats.request_file import parse_short_request, read_request_file
from scheduler_daemon.model.errors import InvalidInput, InvalidRequest, PluginError
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.snapshot import FleetSnapshot
from scheduler_daemon.model.text import printable
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.snapshots import read_snapshot

_MEGABYTES = {"M": 1, "G": 1024, "T": 1024**2}
_SMALL_FLAGS = ("vcpus", "ram", "disk", "count", "zone", "spec")
_FLAGS = {"vcpus": "--vcpus", "memory_mb": "--ram", "root_gb": "--disk", "count": "--count"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fleet", metavar="FILE", help="use this fleet file, and no server")
    parser.add_argument("--request", metavar="FILE", help="one request, or many as JSON Lines")
    small = parser.add_argument_group("a small request, in place of --request")
    small.add_argument("--vcpus", type=int, metavar="N")
    small.add_argument(
        "--ram", type=lambda text: size_argument(text, "M"), metavar="SIZE", help="as 8G; a bare number is MB"
    )
    small.add_argument(
        "--disk",
        type=lambda text: size_argument(text, "G"),
        metavar="SIZE",
        help="as 1T; a bare number is GB",
    )
    small.add_argument("--count", type=int, metavar="N", help="instances")
    small.add_argument("--zone", metavar="ZONE", help="or ZONE:HOST")
    small.add_argument(
        "--spec",
        action="append",
        type=pair_argument,
        metavar="KEY=VALUE",
        help="an extra spec; may be repeated",
    )


def size_argument(text: str, unit: str) -> int:
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?(?:([MGT])(?:I?B)?)?", text.strip().upper())
    if not match:
        raise argparse.ArgumentTypeError(f"expected a size such as 512M or 8G, got {text!r}")
    return int(-(-float(match[1]) * _MEGABYTES[match[2] or unit] // _MEGABYTES[unit]))


def read_policy(config: Config) -> Policy:
    policy = load_policy(config)
    for warning in (*config.warnings(), *policy.warnings):
        warn(warning)
    return policy


def read_snapshot_for(arguments: argparse.Namespace, config: Config) -> FleetSnapshot:
    with progress("Reading the fleet"):
        snapshot = (
            read_fleet_file(arguments.fleet) if arguments.fleet else read_snapshot(Store(config.settings))
        )
    for warning in odd_names(snapshot) if arguments.fleet else ():
        warn(warning)
    return (
        with_all_places(load_policy(config), snapshot)
        if arguments.fleet and snapshot.reservations
        else snapshot
    )


def names_a_request(arguments: argparse.Namespace) -> bool:
    return any(getattr(arguments, flag) is not None for flag in ("request", *_SMALL_FLAGS))


def read_calls(arguments: argparse.Namespace) -> list[SelectCall]:
    given = [flag for flag in _SMALL_FLAGS if getattr(arguments, flag) is not None]
    if arguments.request:
        if given:
            raise InvalidInput(f"--{given[0]} cannot be combined with --request")
        return read_request_file(arguments.request)
    if arguments.vcpus is None or arguments.ram is None:
        raise InvalidInput("give --request FILE, or both --vcpus and --ram")
    flavor = {"vcpus": arguments.vcpus, "memory_mb": arguments.ram, "root_gb": arguments.disk}
    data = {
        "flavor": {**flavor, "extra_specs": dict(arguments.spec or ())},
        "count": arguments.count,
        "availability_zone": arguments.zone,
    }
    try:
        return [parse_short_request(typed.untyped(data), "json")]
    except typed.FieldError as error:
        flag = (
            "--zone" if error.place[0] == "availability_zone" else _FLAGS.get(str(error.place[-1]), "--spec")
        )
        raise InvalidInput(f"{flag}: {error.problem}") from None


def answer_each(
    calls: list[SelectCall],
    output_format: str,
    show: Callable[[SelectCall], int],
    no_answer: dict[str, object],
) -> int:
    """Return the worst exit status. One invalid request does not cost the others their answers."""
    status = 0
    for number, call in enumerate(calls, 1):
        if len(calls) > 1 and output_format == "table":
            print(f"{chr(10) * (number > 1)}== Request {number} of {len(calls)} ==")
        try:
            status = max(status, show(call))
        except (InvalidRequest, PluginError) as error:
            if len(calls) == 1:
                raise
            status = error.exit_status
            print(f"schedctl: request {number}: {printable(str(error))}", file=sys.stderr)
            if output_format == "json":
                print_json({**no_answer, "error": str(error)})
    return status
