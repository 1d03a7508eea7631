import argparse
import sys
from contextlib import suppress
from pathlib import Path

from scheduler_daemon.cli import fleet_import
from scheduler_daemon.cli.changes import log_change
from scheduler_daemon.cli.output import answer, counted, progress, say, warn
from scheduler_daemon.cli.subcommands import Subcommands
from scheduler_daemon.conf.config import Config
from scheduler_daemon.engine.configured_policy import load_policy, ratio_keys
from scheduler_daemon.formats.fleet_file import dump_text, odd_names, read_fleet_file
from scheduler_daemon.formats.output_file import replace_file
from scheduler_daemon.model.errors import InvalidInput, SchedulerError
from scheduler_daemon.model.snapshot import FleetSnapshot
from scheduler_daemon.model.text import first_few
from scheduler_daemon.service.reservation_changes import find_missing_places
from scheduler_daemon.store import backups, loading, loss
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.durability import saving
from scheduler_daemon.store.feed import LOST, StoreOnHold
from scheduler_daemon.store.snapshots import read_snapshot


def add_to(subcommands: Subcommands) -> None:
    fleet = subcommands.group(
        "fleet", "load, dump, import or resume the fleet", "fleet dump --output backup.yaml"
    )
    load = fleet.add("load", _load, "check a fleet file and write it to the store", "fleet load fleet.yaml")
    load.add_argument("file", metavar="FILE", help="JSON or YAML; - is standard input")
    load.add_argument("--dry-run", action="store_true", help="print what would change, and write nothing")
    summary = "print the live state as a fleet file, in YAML or JSON"
    dump = fleet.add("dump", _dump, summary, "fleet dump -f json --output backup.json")
    dump.add_argument(
        "--output", type=Path, metavar="FILE", help="replace this file, unless it has what Redis has lost"
    )
    dump.add_argument("--force", action="store_true", help="replace it even so")
    fleet_import.add_to(fleet)
    fleet.add(
        "resume", _resume, "go on scheduling without the operators' data that Redis lost", "fleet resume"
    )


def _load(arguments: argparse.Namespace, config: Config) -> int:
    snapshot, store = read_fleet_file(arguments.file), Store(config.settings)
    for warning in odd_names(snapshot):
        warn(warning)
    load = loading.preview_load if arguments.dry_run else loading.load_snapshot
    with progress("Loading"):
        result = load(store, snapshot, ratio_keys(config.settings))
    for text in result.left_out:
        warn(text)
    if arguments.dry_run:
        for action, name in result.changes if arguments.format == "table" else ():
            say(f"Would {action} {name}")
        return answer(
            arguments.format, result, f"{counted(len(result.changes), 'change')}; nothing was written."
        )
    text = f"Loaded {counted(result.nodes, 'node')} and {counted(result.aggregates, 'aggregate')}."
    if result.left_to_agents:
        text += f" The agents' reports of {counted(result.left_to_agents, 'other node')} stand."
    if enabled := [name for action, name in result.changes if action == "enable"]:
        text += f" The file enables {first_few(enabled)}."
    if result.resumed:
        text += " Scheduling goes on."
    changes = first_few([f"{action} {name}" for action, name in result.changes]) or "none"
    log_change(store, f"From {arguments.file}: {text} Changes: {changes}")
    for each in (each for each in snapshot.reservations if len(each.places) < each.count):
        with suppress(StoreOnHold):  # a daemon finds them once the store is in service
            if lost := find_missing_places(store, load_policy(config), each.name):
                warn(f"No host has room for {counted(lost, 'place')} of the reservation {each.name}")
    if result.still_stopped:
        warn(f"The store does not yet hold what it held before, so scheduling stays stopped. {LOST}")
    return answer(arguments.format, result, text)


def _dump(arguments: argparse.Namespace, config: Config) -> int:
    store = Store(config.settings)
    with progress("Reading the fleet"):
        snapshot = read_snapshot(store)
        text = dump_text(snapshot, as_json=arguments.format == "json")
    if not arguments.output:
        sys.stdout.write(text)
        if loss.has_lost_data(store):
            warn(f"This is no backup. {LOST}")
        return 0
    if not arguments.force:
        _protect_backup(arguments.output, store, snapshot)
    if snapshot.nodes or snapshot.aggregates or snapshot.retired or snapshot.quotas or snapshot.reservations:
        backups.note_backup(store, text.encode())
    replace_file(arguments.output, text.encode())
    return 0


def _protect_backup(path: Path, store: Store, snapshot: FleetSnapshot) -> None:
    """Raise if the file may be the last good copy of something that Redis has lost, noticed or not."""
    if loss.has_lost_data(store):
        raise SchedulerError(f"{path} was left as it is. {LOST}")
    try:
        if not path.is_file() or backups.is_own_backup(store, path.read_bytes()):
            return
        backup = read_fleet_file(path)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}, to see what it holds: {error.strerror}") from None
    except InvalidInput:
        return  # it is no backup
    if missing := list(backups.missing_from(snapshot, backup)):
        raise SchedulerError(
            f"{path} was left as it is, since Redis may have lost data: it lacks {first_few(missing)}."
            " Restore that with `schedctl fleet load`, or replace the file with --force"
        )


def _resume(arguments: argparse.Namespace, config: Config) -> int:
    store = Store(config.settings)
    with saving(store):
        had_stopped = loss.resume(store)
    if had_stopped:
        log_change(store, "Resumed scheduling without the data that Redis lost")
    text = "Scheduling goes on." if had_stopped else "Scheduling had not stopped."
    return answer(arguments.format, {"resumed": had_stopped}, text)
