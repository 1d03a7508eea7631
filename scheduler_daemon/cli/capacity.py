"""`schedctl capacity`: how many more instances fit."""

import argparse
from typing import Any

import numpy as np

from scheduler_daemon.cli import inputs, output
from scheduler_daemon.cli.output import amount, counted, print_table, say
from scheduler_daemon.cli.subcommands import Subcommands
from scheduler_daemon.conf.config import Config
from scheduler_daemon.fit.request import mentioned_instances
from scheduler_daemon.fleet.distinct import Mask
from scheduler_daemon.fleet.fleet import Fleet, in_aggregate
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.planning.capacity import Room, room_for
from scheduler_daemon.planning.watched_flavors import watched_flavors


def add_to(subcommands: Subcommands) -> None:
    summary = "count how many more instances of each request fit; by default, of the flavors in [capacity]"
    parser = subcommands.add("capacity", _capacity, summary, "capacity --vcpus 16 --ram 64G --by aggregate")
    inputs.add_arguments(parser)
    parser.add_argument("--by", choices=("zone", "aggregate"), default="zone", help="the table's rows (zone)")


def _capacity(arguments: argparse.Namespace, config: Config) -> int:
    policy = inputs.read_policy(config)
    watched = [] if inputs.names_a_request(arguments) else watched_flavors(config.settings)
    calls = [each.call for each in watched] or inputs.read_calls(arguments)
    fleet = inputs.read_fleet(arguments, config)
    parts = _parts(fleet.table, config.settings.general.default_availability_zone)

    def show(call: SelectCall) -> int:
        found = fleet.locate(mentioned_instances(call), call.spec.group_uuid)
        with output.progress("Counting") as advance:
            room = room_for(policy, fleet.table, call.spec, found, advance)
        data = {"flavor": call.spec.flavor.name, "resources": room.resources, **_figures(room, room.eligible)}
        for kind, masks in parts.items():
            data[f"{kind}s"] = {name: _figures(room, mask & room.eligible) for name, mask in masks.items()}
        if arguments.format == "json":
            output.print_json(data)
        else:
            _print(data, arguments.by)
        for each in watched:
            if each.call is call and room.fits < each.threshold:
                output.warn(f"{each.name} is below its threshold of {each.threshold:g}")
        return 0

    return inputs.answer_each(calls, arguments.format, show, {"fits": None})


def _parts(table: FleetTable, default_zone: str) -> dict[str, dict[str, Mask]]:
    zones_of = [each.zones(default_zone) for each in table.memberships.values]
    zones = sorted({zone for own in zones_of for zone in own}, key=output.natural)
    aggregates = sorted(table.aggregates.values(), key=lambda each: output.natural(each.name))
    return {
        "zone": {
            zone: np.array([zone in own for own in zones_of])[table.memberships.codes] for zone in zones
        },
        "aggregate": {each.name: in_aggregate(Fleet(table), each) for each in aggregates},
    }


def _figures(room: Room, hosts: Mask) -> dict[str, Any]:
    limits = room.limits(hosts)
    return {
        "fits": int(room.counts @ hosts),
        "hosts": int(np.count_nonzero(hosts)),
        "runs_out": next(iter(limits), None),
        "limited_by": limits,
        "free": {name: int(column @ hosts) for name, column in room.free.items()},
        "stranded": {name: int(column @ hosts) for name, column in room.stranded.items()},
    }


def _print(data: dict[str, Any], by: str) -> None:
    size = output.amounts(data["resources"])
    say(f"{data['fits']} more fit of " + (f"{data['flavor']} ({size})." if data["flavor"] else f"{size}."))
    if not data["hosts"]:
        say("No host in service is of the kind that it needs; `schedctl explain` says why.")
        return
    stops = (f"{name} stops {counted(count, 'host')}" for name, count in data["limited_by"].items())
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
