import argparse
import sys
from typing import Any

import msgspec
import numpy as np

from scheduler_daemon.cli import output
from scheduler_daemon.cli.changes import log_change
from scheduler_daemon.cli.live import STATES, LiveFleet, refuse_in_nova_cloud
from scheduler_daemon.cli.output import amount, counted, print_json, say, usage
from scheduler_daemon.cli.parts import part_rows, place_of, usage_by_pool
from scheduler_daemon.cli.subcommands import Subcommands, count_argument, label_argument
from scheduler_daemon.cli.tables import print_fields, print_table
from scheduler_daemon.cli.usage import other_classes, print_shared_providers, usage_bar
from scheduler_daemon.conf.config import Config
from scheduler_daemon.fleet.table import DISABLED_TRAIT
from scheduler_daemon.fleet.usage import Usage
from scheduler_daemon.formats.typed import suggestion
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.ledger import INSTANCE_POOL
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.text import printable
from scheduler_daemon.store import hosts
from scheduler_daemon.store.client import Store

_COLUMNS = {"vcpu": "VCPU", "memory": "MEMORY_MB", "disk": "DISK_GB"}
_NAME_HELP = "a host with all its nodes, or a node's name or UUID"


def add_to(subcommands: Subcommands) -> None:
    host = subcommands.group("host", "list, show, disable, enable or retire hosts", "host list --state down")
    listing = host.add(
        "list", _list, "list nodes with their usage", "host list 'gpu-*' --sort memory --limit 20"
    )
    listing.add_argument("patterns", nargs="*", metavar="PATTERN", help="names, with * and ? as wildcards")
    listing.add_argument("--state", choices=STATES)
    listing.add_argument("--zone")
    listing.add_argument("--aggregate", metavar="NAME")
    listing.add_argument("--trait", action="append", default=[], help="may be repeated")
    listing.add_argument(
        "--sort", choices=("name", "instances", *_COLUMNS), default="name", help="fullest first"
    )
    listing.add_argument("--limit", type=count_argument, metavar="N")
    show = host.add("show", _show, "show all that is known of a host", "host show compute-1")
    show.add_argument("name", metavar="HOST", help=_NAME_HELP)
    disable = host.add(
        "disable", _disable, "place nothing more on hosts", "host disable compute-1 --reason fans"
    )
    disable.add_argument("--reason", type=label_argument, default="", metavar="TEXT")
    disable.add_argument(
        "--down", action="store_true", help="also count them as down, without waiting for silence"
    )
    enable = host.add("enable", _enable, "undo `host disable`", "host enable compute-1")
    summary = "remove hosts for good, with their instances, claims and places in aggregates"
    retire = host.add("retire", _retire, summary, "host retire compute-1")
    retire.add_argument("-y", "--yes", action="store_true", help="do not ask, though they hold instances")
    for parser in (disable, enable, retire):
        parser.add_argument("names", nargs="+", metavar="HOST", help=_NAME_HELP)


def _list(arguments: argparse.Namespace, config: Config) -> int:
    live = LiveFleet(config)
    matching = _sorted(live, _matching(live, arguments), arguments.sort)
    rows = matching[: arguments.limit]
    if arguments.format == "json":
        print_json([_summary(live, row) for row in rows])
        return 0
    used = {row: live.usage.of([row]) for row in rows}
    others = {row: other_classes(used[row]) for row in rows}
    has_others = any(others.values())
    print_table(
        ["Node", "State", "Zone", ">Instances", "vCPUs", "Memory", "Disk", *["Other"] * has_others],
        [
            (
                live.table.records[row].node,
                live.shown_state(row),
                ", ".join(live.zones(row)),
                live.instance_counts[row],
                *(usage_bar(name, used[row]) for name in _COLUMNS.values()),
                *[others[row]] * has_others,
            )
            for row in rows
        ],
    )
    drawn_on = {name for row in rows for name in live.table.memberships[row].providers}
    print_shared_providers({name: each for name, each in live.usage.shared.items() if name in drawn_on})
    say(
        f"{len(rows)} of {counted(len(live.table), 'node')}"
        + (f"; {len(matching)} match." if rows != matching else ".")
    )
    return 0


def _matching(live: LiveFleet, arguments: argparse.Namespace) -> list[int]:
    mask = np.ones(len(live.table), bool)
    for trait in arguments.trait:
        mask &= live.fleet.has_trait(trait)
    if name := arguments.aggregate:
        by_name = {each.name: each for each in live.table.aggregates.values()}
        if name not in by_name:
            raise InvalidInput(f"--aggregate: there is no {name!r}{suggestion(name, by_name)}")
        mask &= live.fleet.mask_of(live.table.rows_in(by_name[name]))
    zones = {zone for row in range(len(live.table)) for zone in live.zones(row)} if arguments.zone else ()
    if arguments.zone and arguments.zone not in zones:
        output.warn(f"No host is in the zone {arguments.zone!r}{suggestion(arguments.zone, zones)}")
    return [
        row
        for row in np.flatnonzero(mask).tolist()
        if (not arguments.state or live.state(row) == arguments.state)
        and (not arguments.zone or arguments.zone in live.zones(row))
        and (not arguments.patterns or live.matches(row, arguments.patterns))
    ]


def _sorted(live: LiveFleet, rows: list[int], key: str) -> list[int]:
    rows = sorted(rows, key=lambda row: output.natural(live.table.records[row].node))
    if key == "name":
        return rows
    if key == "instances":
        return sorted(rows, key=lambda row: -live.instance_counts[row])
    return sorted(rows, key=lambda row: -live.usage.of([row]).get(_COLUMNS[key], Usage(0, 0)).share)


def _summary(live: LiveFleet, row: int) -> dict[str, Any]:
    table, record = live.table, live.table.records[row]
    return {
        "host": record.host,
        "node": record.node,
        "uuid": record.uuid,
        "state": live.state(row),
        "up": live.fleet.up.item(row),
        "disabled": live.fleet.disabled.item(row),
        "disabled_reason": record.reason,
        "forced_down": table.column("forced_down").item(row),
        "agent": record.agent,
        "zones": live.zones(row),
        "aggregates": sorted(each.name for each in table.memberships[row].aggregates),
        "num_instances": live.instance_counts.item(row),
        "resources": live.usage.of([row]),
        "shared_providers": sorted(table.memberships[row].providers),
    }


def _show(arguments: argparse.Namespace, config: Config) -> int:
    live = LiveFleet(config, [arguments.name])
    table, rows = live.table, live.rows_named([arguments.name])
    for row in rows:
        claims = (claim for claim in table.claims.values() if claim.node == table.records[row].node)
        instances = [
            *((each, False) for each in table.reported_instances(row)),
            *((each.instance, True) for each in claims),
        ]
        if arguments.format == "json":
            facts = msgspec.to_builtins(table.facts(row), str_keys=True)
            listed = [
                msgspec.to_builtins(each) | ({"pending": True} if pending else {})
                for each, pending in instances
            ]
            pools = {
                pool: {"used": used, "capacity": most}
                for pool, (used, most) in usage_by_pool(live.fleet, row).items()
            }
            print_json(
                {
                    **facts,
                    **_summary(live, row),
                    "parts": pools,
                    "reservations": sorted(table.records[row].reserved),
                    "instances": listed,
                }
            )
        else:
            print("\n" * (row != rows[0]), end="")
            _print_node(live, row, instances)
    return 0


def _print_node(live: LiveFleet, row: int, instances: list[tuple[Instance, bool]]) -> None:
    node, summary = live.table.facts(row), _summary(live, row)
    print_fields(
        [
            ("Host", node.host),
            ("Node", f"{node.node} ({node.uuid})"),
            ("State", live.shown_state(row)),
            ("Reason", summary["disabled_reason"]),
            ("Reported by", "an agent" if summary["agent"] else "a fleet file"),
            ("Zone", ", ".join(summary["zones"])),
            ("Aggregates", ", ".join(summary["aggregates"])),
            ("Cell", node.cell),
            ("Address", node.host_ip),
            ("Hypervisor", f"{node.hypervisor_type or ''} {node.hypervisor_version or ''}".strip()),
            ("Traits", ", ".join(sorted(node.traits))),
            ("Reservations", ", ".join(sorted(live.table.records[row].reserved))),
            ("Failed builds", node.failed_builds or None),
            ("Metrics", ", ".join(f"{name}={value:g}" for name, value in node.metrics.items())),
            ("Stats", ", ".join(f"{name}={value}" for name, value in node.stats.items())),
        ]
    )
    say()
    print_table(
        ["Resource", ">Total", ">Reserved", ">Ratio", ">Pending", "Used"],
        [
            (
                name,
                amount(name, inventory.total),
                amount(name, inventory.reserved),
                f"{live.fleet.pool(name).ratio[row]:g}",
                amount(name, live.fleet.pool(name).pending[row]),
                usage(name, live.fleet.pool(name).used.item(row), live.fleet.pool(name).limit.item(row)),
            )
            for name, inventory in node.inventory.items()
        ],
    )
    if rows := list(part_rows(live.fleet, row)):
        say()
        print_table(["Part", "Of", "Used"], rows)
    if instances:
        say()
        print_table(
            ["Instance", "State", "Flavor", "Holds", "Group", "Place"],
            [
                (
                    f"{each.uuid} {each.name}".strip(),
                    "claimed" if pending else "reported",
                    each.flavor,
                    output.amounts(each.resources),
                    each.group or "",
                    place_of(each),
                )
                for each, pending in instances
            ],
        )


def _disable(arguments: argparse.Namespace, config: Config) -> int:
    refuse_in_nova_cloud(Store(config.settings), "compute service set --disable HOST nova-compute")
    live = LiveFleet(config, arguments.names)
    nodes = [live.table.records[row].node for row in live.rows_named(arguments.names)]
    given = {"forced_down": arguments.down, "reason": arguments.reason}
    hosts.set_flags(
        live.store, nodes, disabled=True, **{name: value for name, value in given.items() if value}
    )
    details = " and forced down" * arguments.down + f": {arguments.reason}" * bool(arguments.reason)
    log_change(live.store, f"Disabled {', '.join(nodes)}{details}")
    return output.answer(arguments.format, {"disabled": nodes}, f"Disabled {', '.join(nodes)}.")


def _enable(arguments: argparse.Namespace, config: Config) -> int:
    live = LiveFleet(config, arguments.names)
    rows, retired = _present_and_retired(live, arguments.names)
    # A flag that is already in a Nova cloud's store can be cleared only here.
    if not (retired or live.table.column("disabled")[rows].any()):
        refuse_in_nova_cloud(live.store, "compute service set --enable HOST nova-compute")
    nodes = [*(live.table.records[row].node for row in rows), *retired]
    hosts.set_flags(live.store, nodes, disabled=False, forced_down=False, reason="")
    log_change(live.store, f"Enabled {', '.join(nodes)}")
    for row in rows:
        if DISABLED_TRAIT in live.table.traits[row]:
            node = live.table.records[row].node
            output.warn(f"{node} stays disabled for as long as it reports the trait {DISABLED_TRAIT}")
    return output.answer(arguments.format, {"enabled": nodes}, f"Enabled {', '.join(nodes)}.")


def _retire(arguments: argparse.Namespace, config: Config) -> int:
    refuse_in_nova_cloud(Store(config.settings), "compute service delete")
    live = LiveFleet(config, arguments.names)
    table, (rows, already) = live.table, _present_and_retired(live, arguments.names)
    host_of = {table.records[row].node: table.records[row].host for row in rows}
    held = int(table.used(INSTANCE_POOL)[rows].sum())
    question = (
        f"Retiring {', '.join(host_of)} makes the scheduler forget {counted(held, 'instance')} there. Go on?"
    )
    if held and not arguments.yes and not _agrees(question):
        print("Nothing was retired; --yes retires without asking.", file=sys.stderr)
        return 1
    emptied = {host for host in host_of.values() if {*table.rows_of_host(host)} <= {*rows}}
    nodes, left = [*host_of, *already], hosts.retire(live.store, host_of, emptied)
    text = f"Retired {', '.join(nodes)}" + (f", and took that out of {', '.join(left)}." if left else ".")
    log_change(live.store, f"{text} It held {counted(held, 'instance')}.")
    return output.answer(
        arguments.format, {"retired": nodes, "instances": held, "left_aggregates": left}, text
    )


def _present_and_retired(live: LiveFleet, names: list[str]) -> tuple[list[int], list[str]]:
    """Return the rows of the nodes that these names stand for, and the names of the retired ones."""
    absent = {name for name in names if not (live.table.rows_of_host(name) or name in live.table.row_of)}
    retired = hosts.retired_nodes(live.store.scan("states")) if absent else []
    retired = [each for each in retired if each.node in absent or each.host in absent]
    gone = absent & {name for each in retired for name in (each.node, each.host)}
    return live.rows_named(name for name in names if name not in gone), [each.node for each in retired]


def _agrees(question: str) -> bool:
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    return bool(sys.stdin) and sys.stdin.readline().strip().lower() in ("y", "yes")
