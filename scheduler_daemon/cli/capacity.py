import argparse
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from scheduler_daemon.analysis.capacity import Room, room_for
from scheduler_daemon.analysis.watched_flavors import watched_flavors
from scheduler_daemon.cli import inputs, output
from scheduler_daemon.cli.move_advice import MoveAdvice, print_advice
from scheduler_daemon.cli.output import amount, counted, say
from scheduler_daemon.cli.subcommands import Subcommands
from scheduler_daemon.cli.tables import print_table
from scheduler_daemon.conf.config import Config
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.request import SelectCall


def add_to(subcommands: Subcommands) -> None:
    summary = "count how many more instances of each request fit; by default, of the flavors in [capacity]"
    parser = subcommands.add("capacity", _capacity, summary, "capacity --vcpus 16 --ram 64G --by aggregate")
    inputs.add_arguments(parser)
    parser.add_argument("--by", choices=("zone", "aggregate"), default="zone", help="the table's rows (zone)")


def _capacity(arguments: argparse.Namespace, config: Config) -> int:
    policy = inputs.read_policy(config)
    watched = [] if inputs.names_a_request(arguments) else watched_flavors(config.settings)
    calls = [each.call for each in watched] or inputs.read_calls(arguments)
    fleet = OfflineFleet(snapshot := inputs.read_snapshot_for(arguments, config))
    adviser = MoveAdvice(arguments, policy, snapshot, fleet, len(calls))
    parts = _parts(fleet.table, config.settings.general.default_availability_zone)

    def show(call: SelectCall) -> int:
        with output.progress("Counting") as advance:
            room = room_for(policy, fleet.view(call.spec.group_uuid), call.spec, advance)
        data = {
            "flavor": call.spec.flavor.name,
            "resources": room.resources,
            **_figures(room, range(len(fleet.table))),
            "fits": room.fits,
            "allowed": room.allowed,
        }
        for kind, members in parts.items():
            data[f"{kind}s"] = {name: _figures(room, rows) for name, rows in members.items()}
        wanted = len(call.instances)
        data["fits_after_moves"] = advice = (
            adviser.on(call, wanted) if room.counts.sum() < wanted and room.eligible.any() else None
        )
        if arguments.format == "json":
            output.print_json(data)
        else:
            _print(data, arguments.by)
            print_advice(advice)
        for each in watched:
            if each.call is call and room.fits < each.threshold:
                output.warn(f"{each.name} is below its threshold of {each.threshold:g}")
        return 0

    status = inputs.answer_each(calls, arguments.format, show, {"fits": None})
    if len(calls) > 1 and arguments.format == "table":
        say()
        say("Each count is for its request alone. They draw on the same room, so they do not add up.")
    return status


def _parts(table: FleetTable, default_zone: str) -> dict[str, dict[str, list[int]]]:
    """Return the rows of each zone and of each aggregate."""
    zones = defaultdict(list)
    for row in range(len(table)):
        for zone in table.memberships[row].zones(default_zone):
            zones[zone].append(row)
    aggregates = sorted(table.aggregates.values(), key=lambda each: output.natural(each.name))
    return {
        "zone": {zone: zones[zone] for zone in sorted(zones, key=output.natural)},
        "aggregate": {each.name: table.rows_in(each) for each in aggregates},
    }


def _figures(room: Room, rows: Sequence[int]) -> dict[str, Any]:
    hosts = np.array(rows, np.intp)
    hosts = hosts[room.eligible[hosts]]
    limits = room.limits(hosts)
    return {
        "fits": int(room.counts[hosts].sum()),
        "hosts": len(hosts),
        "runs_out": next(iter(limits), None),
        "limited_by": limits,
        "free": room.free.on(hosts),
        "stranded": room.stranded.on(hosts),
    }


def _print(data: dict[str, Any], by: str) -> None:
    size = output.amounts(data["resources"])
    say(f"{data['fits']} more fit of " + (f"{data['flavor']} ({size})." if data["flavor"] else f"{size}."))
    if not data["hosts"]:
        say("No host in service could take one, even if it were empty; `schedctl explain` says why.")
        return
    stops = (f"{name} stops {counted(count, 'host')}" for name, count in data["limited_by"].items())
    if data["allowed"] == data["fits"]:
        say("The project's quota or the reservation allows no more. The zones' counts are of room alone.")
    say(f"Then {', '.join(stops) or 'no host can serve it'}.")
    say()
    rows = [
        (
            name,
            part["hosts"],
            part["fits"],
            part["runs_out"] or "",
            _stranded(part, "VCPU"),
            _stranded(part, "MEMORY_MB"),
        )
        for name, part in [*data[f"{by}s"].items(), ("(all)", data)]
        if part["hosts"]
    ]
    print_table(
        [
            by.capitalize(),
            ">Hosts",
            ">Fits",
            "Runs out first",
            ">Free vCPUs stranded",
            ">Free memory stranded",
        ],
        rows,
    )


def _stranded(part: dict[str, Any], name: str) -> str:
    return f"{amount(name, part['stranded'][name])} of {amount(name, part['free'][name])}"
