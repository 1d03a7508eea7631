import argparse
import time
from collections import Counter
from typing import Any

from msgspec.structs import replace

from scheduler_daemon.cli import inputs
from scheduler_daemon.cli.changes import log_change
from scheduler_daemon.cli.output import answer, counted, natural, print_json, progress, say, warn
from scheduler_daemon.cli.subcommands import Subcommands, name_argument
from scheduler_daemon.cli.tables import print_table
from scheduler_daemon.conf.config import Config
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.fleet.reserved_rooms import instances_drawing, places_in_service
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.formats.fleet_file import reservation_data
from scheduler_daemon.formats.request_file import read_request_file
from scheduler_daemon.formats.times import parse_time, time_text
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.sharing import Reservation, charged_for
from scheduler_daemon.model.text import first_few
from scheduler_daemon.service.reservation_changes import create_reservation, end_reservation
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.feed import check_format
from scheduler_daemon.store.quotas import read_quotas
from scheduler_daemon.store.reservations import read_reservations
from scheduler_daemon.store.snapshots import read_snapshot
from scheduler_daemon.store.sync import has_leader


def add_to(subcommands: Subcommands) -> None:
    group = subcommands.group("reservation", "hold room for a project's instances", "reservation list")
    group.add("list", _list, "show each reservation's places, and how many are in use", "reservation list")
    example = "reservation create training --project research --request job.yaml --until 2030-01-31"
    create = group.add("create", _create, "hold room from now for a request's `count` instances", example)
    create.add_argument("name", type=name_argument, metavar="NAME")
    create.add_argument("--project", type=name_argument, required=True, metavar="PROJECT")
    create.add_argument("--request", required=True, metavar="FILE")
    create.add_argument(
        "--until", type=_time_argument, metavar="TIME", help="as 2030-01-31T18:00+01:00; by default in UTC"
    )
    delete = group.add(
        "delete", _delete, "give up a reservation; its instances stay", "reservation delete training"
    )
    delete.add_argument("name", metavar="NAME")


def _time_argument(text: str) -> int:
    try:
        until = parse_time(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if until <= time.time():
        raise argparse.ArgumentTypeError(f"{time_text(until)} has passed")
    return until


def _create(arguments: argparse.Namespace, config: Config) -> int:
    policy, (call, *others) = inputs.read_policy(config), read_request_file(arguments.request)
    if others:
        raise InvalidInput(
            f"{arguments.request} has {len(others) + 1} requests, and a reservation is for one"
        )
    wanted = Reservation.of(
        arguments.name, arguments.project, call.spec, len(call.instances), arguments.until
    )
    store = _store(config)
    with progress("Finding places"):
        made = create_reservation(store, policy, wanted)
    nodes = sorted({each.node for each in made.places}, key=natural)
    text = (
        f"Reserved {counted(made.count, 'place')} as {made.name} for {made.project_id}, on {first_few(nodes)}"
    )
    log_change(store, text)
    needed = sum((charged_for(each.instance("")) for each in made.places), Counter[str]())
    for name, limit in read_quotas(store).get(made.project_id, {}).items():
        if needed.get(name, 0) > limit:
            warn(f"The places hold {needed[name]} {name}, but the project's quota lets it use only {limit}")
    return answer(arguments.format, _data(made, 0), f"{text}.")


def _delete(arguments: argparse.Namespace, config: Config) -> int:
    store, name = _store(config), arguments.name
    end_reservation(store, name)
    log_change(store, f"Deleted the reservation {name}")
    return answer(arguments.format, {"deleted": name}, f"Deleted the reservation {name}.")


def _store(config: Config) -> Store:
    store = Store(config.settings)
    check_format(store)
    if config.settings.in_nova_cloud or has_leader(store):
        raise InvalidInput("Reservations are not for a Nova cloud, where Placement would not know of them")
    return store


def _list(arguments: argparse.Namespace, config: Config) -> int:
    store = Store(config.settings)
    check_format(store)
    table = OfflineFleet(read_snapshot(store)).table if read_reservations(store) else FleetTable()
    held = [each for _, each in sorted(table.reservations.items()) if not each.has_ended(time.time())]
    listed = [
        _data(replace(each, places=places_in_service(table, each)), _drawn(table, each)) for each in held
    ]
    if arguments.format == "json":
        print_json(listed)
    elif listed:
        rows = [
            (
                each["name"],
                each["project_id"],
                each["count"],
                each["in_use"],
                each["lost"],
                each["until"] or "",
                first_few([*each["nodes"]]),
            )
            for each in listed
        ]
        print_table(["Reservation", "Project", ">Places", ">In use", ">Lost", "Until", "On"], rows)
    else:
        say("There are no reservations.")
    return 0


def _drawn(table: FleetTable, reservation: Reservation) -> int:
    return len({each.uuid for _, each in instances_drawing(table, reservation, Fleet(table).up)})


def _data(reservation: Reservation, in_use: int) -> dict[str, Any]:
    nodes = Counter(each.node for each in reservation.places)
    return {
        "until": None,
        **reservation_data(reservation),
        "places": reservation.places,
        "nodes": {node: nodes[node] for node in sorted(nodes, key=natural)},
        "in_use": in_use,
        "lost": reservation.count - len(reservation.places),
    }
