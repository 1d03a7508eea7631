"""`schedctl fleet`: the whole store, to and from a file."""

import argparse
import sys

import yaml

from scheduler_daemon.cli.output import answer, counted, print_json, progress
from scheduler_daemon.cli.subcommands import Subcommands
from scheduler_daemon.conf.config import Config
from scheduler_daemon.formats.fleet_file import fleet_file_data, read_fleet_file
from scheduler_daemon.store import snapshots
from scheduler_daemon.store.connection import Store


def add_to(subcommands: Subcommands) -> None:
    fleet = subcommands.group("fleet", "load, dump or resume the fleet", "fleet dump > backup.yaml")
    load = fleet.add("load", _load, "check a fleet file and write it to the store", "fleet load fleet.yaml")
    load.add_argument("file", metavar="FILE", help="JSON or YAML; - is standard input")
    fleet.add(
        "dump",
        _dump,
        "print the live state as a fleet file, in YAML or JSON",
        "fleet dump -f json > backup.json",
    )
    fleet.add(
        "resume", _resume, "go on scheduling without the operators' data that Redis lost", "fleet resume"
    )


def _load(arguments: argparse.Namespace, config: Config) -> int:
    snapshot = read_fleet_file(arguments.file)
    with progress("Loading nodes", len(snapshot.nodes)) as advance:
        result = snapshots.load_snapshot(Store(config.settings), snapshot, advance)
    text = f"Loaded {counted(result.nodes, 'node')} and {counted(result.aggregates, 'aggregate')}."
    if result.left_to_agents:
        text += f" {result.left_to_agents} more have live agents, whose reports stand."
    return answer(arguments.format, result, text)


def _dump(arguments: argparse.Namespace, config: Config) -> int:
    with progress("Reading the fleet"):
        data = fleet_file_data(snapshots.read_snapshot(Store(config.settings)))
    if arguments.format == "json":
        print_json(data)
    else:
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        yaml.dump(data, sys.stdout, dumper, sort_keys=False, default_flow_style=None, width=110)
    return 0


def _resume(arguments: argparse.Namespace, config: Config) -> int:
    had_stopped = snapshots.resume(Store(config.settings))
    text = "Scheduling goes on." if had_stopped else "Scheduling had not stopped."
    return answer(arguments.format, {"resumed": had_stopped}, text)
