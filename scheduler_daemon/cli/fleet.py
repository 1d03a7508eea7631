"""`schedctl fleet`: the whole store, to and from a file."""

import argparse
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import yaml

from scheduler_daemon.cli.output import answer, counted, progress, warn
from scheduler_daemon.cli.subcommands import Subcommands
from scheduler_daemon.conf.config import Config
from scheduler_daemon.formats.fleet_file import fleet_file_data, odd_names, read_fleet_file
from scheduler_daemon.model.errors import InvalidInput, SchedulerError
from scheduler_daemon.store import snapshots
from scheduler_daemon.store.connection import Store
from scheduler_daemon.store.feed import LOST


def add_to(subcommands: Subcommands) -> None:
    fleet = subcommands.group("fleet", "load, dump or resume the fleet", "fleet dump > backup.yaml")
    load = fleet.add("load", _load, "check a fleet file and write it to the store", "fleet load fleet.yaml")
    load.add_argument("file", metavar="FILE", help="JSON or YAML; - is standard input")
    summary = "print the live state as a fleet file, in YAML or JSON"
    dump = fleet.add("dump", _dump, summary, "fleet dump -f json --output backup.json")
    dump.add_argument(
        "--output", type=Path, metavar="FILE", help="replace this file, unless Redis has lost data"
    )
    fleet.add(
        "resume", _resume, "go on scheduling without the operators' data that Redis lost", "fleet resume"
    )


def _load(arguments: argparse.Namespace, config: Config) -> int:
    snapshot = read_fleet_file(arguments.file)
    for warning in odd_names(snapshot):
        warn(warning)
    with progress("Loading nodes", len(snapshot.nodes)) as advance:
        result = snapshots.load_snapshot(Store(config.settings), snapshot, advance)
    text = f"Loaded {counted(result.nodes, 'node')} and {counted(result.aggregates, 'aggregate')}."
    if result.left_to_agents:
        text += f" {result.left_to_agents} more have live agents, whose reports stand."
    if result.resumed:
        text += " Scheduling goes on."
    if result.still_stopped:
        warn(f"This file does not restore what was lost, so scheduling stays stopped. {LOST}")
    return answer(arguments.format, result, text)


def _dump(arguments: argparse.Namespace, config: Config) -> int:
    store = Store(config.settings)
    with progress("Reading the fleet"):
        data = fleet_file_data(snapshots.read_snapshot(store))
        if arguments.format == "json":
            text = json.dumps(data) + "\n"
        else:
            dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
            text = yaml.dump(data, None, dumper, sort_keys=False, default_flow_style=None, width=110)
    if snapshots.has_lost_data(store):
        if arguments.output:
            raise SchedulerError(f"{arguments.output} was left as it is. {LOST}")
        warn(f"This is no backup. {LOST}")
    if arguments.output:
        _replace(arguments.output, text)
    else:
        sys.stdout.write(text)
    return 0


def _replace(path: Path, text: str) -> None:
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        unfinished.write_text(text, encoding="utf-8")
        unfinished.replace(path)
    except OSError as error:
        with suppress(OSError):
            unfinished.unlink()
        raise InvalidInput(f"{path}: {error.strerror}") from None


def _resume(arguments: argparse.Namespace, config: Config) -> int:
    had_stopped = snapshots.resume(Store(config.settings))
    text = "Scheduling goes on." if had_stopped else "Scheduling had not stopped."
    return answer(arguments.format, {"resumed": had_stopped}, text)
