import argparse
import sys

from scheduler_daemon.cli.output import print_json, warn
from scheduler_daemon.cli.subcommands import Subcommands, pair_argument
from scheduler_daemon.formats import typed
from scheduler_daemon.formats.documents import yaml_text
from scheduler_daemon.formats.inventory_import import imported_fleet
from scheduler_daemon.model.fields import Ratio

_RATIOS = {"cpu": "VCPU", "ram": "MEMORY_MB", "disk": "DISK_GB"}


def add_to(fleet: Subcommands) -> None:
    summary = "print a fleet file made from CSV exports of hosts and instances"
    example = "fleet import --hosts hosts.csv --instances vms.csv --column host=Hypervisor > fleet.yaml"
    parser = fleet.add_without_config("import", _import, summary, example)
    parser.add_argument(
        "--hosts", required=True, metavar="FILE", help="host, vcpus, memory_mb; also disk_gb, zone, rack"
    )
    parser.add_argument(
        "--instances", metavar="FILE", help="host, vcpus, memory_mb; also disk_gb, uuid, name"
    )
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        type=pair_argument,
        metavar="OURS=THEIRS",
        help="what a file calls a column; hosts.OURS or instances.OURS is for one file; may be repeated",
    )
    for word, name in _RATIOS.items():
        parser.add_argument(
            f"--{word}-ratio",
            dest=name,
            type=_ratio,
            default=1.0,
            metavar="N",
            help=f"overcommit of {name} (1)",
        )


def _ratio(text: str) -> float:
    try:
        ratio: float = typed.parse(typed.Unquoted(text), Ratio)
    except typed.FieldError as error:
        raise argparse.ArgumentTypeError(error.problem) from None
    return ratio


def _import(arguments: argparse.Namespace) -> int:
    ratios = {name: getattr(arguments, name) for name in _RATIOS.values()}
    data = imported_fleet(arguments.hosts, arguments.instances, arguments.column, ratios, warn)
    if arguments.format == "json":
        print_json(data)
    else:
        sys.stdout.write(yaml_text(data))
    return 0
