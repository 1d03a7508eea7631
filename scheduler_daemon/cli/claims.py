import argparse

import msgspec

from scheduler_daemon.cli import output
from scheduler_daemon.cli.changes import log_change
from scheduler_daemon.cli.live import LiveFleet
from scheduler_daemon.cli.subcommands import Subcommands, count_argument, uuid_argument
from scheduler_daemon.cli.tables import print_table
from scheduler_daemon.conf.config import Config
from scheduler_daemon.store.claims import release
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.queries import seconds_left


def add_to(subcommands: Subcommands) -> None:
    group = subcommands.group("claim", "list or release pending claims", "claim list")
    summary = "list pending claims, the soonest to end first"
    listing = group.add("list", _list, summary, "claim list --host compute-1")
    listing.add_argument("--host", action="append", default=[], help="a host or a node; may be repeated")
    listing.add_argument("--limit", type=count_argument, metavar="N")
    example = "claim release 09ab98ea-9668-4907-bcca-ee13cb70dc37"
    drop = group.add("release", _release, "drop instances' pending claims", example)
    drop.add_argument("instances", nargs="+", type=uuid_argument, metavar="INSTANCE")


def _list(arguments: argparse.Namespace, config: Config) -> int:
    live = LiveFleet(config, arguments.host or [""])  # it has every claim, whichever hosts it holds
    nodes = {live.table.records[row].node for row in live.rows_named(arguments.host)}
    left = seconds_left(live.store)
    claims = [
        claim
        for uuid, claim in live.table.claims.items()
        if uuid in left and (not nodes or claim.node in nodes)
    ]
    claims = sorted(claims, key=lambda claim: (left[claim.instance.uuid], claim.instance.uuid))[
        : arguments.limit
    ]
    if arguments.format == "json":
        output.print_json(
            [
                {
                    **msgspec.to_builtins(each.instance),
                    "node": each.node,
                    "expires_in": left[each.instance.uuid],
                }
                for each in claims
            ]
        )
        return 0
    print_table(
        ["Instance", "Node", ">Ends in", "Flavor", "Holds"],
        [
            (held.uuid, node, output.duration(left[held.uuid]), held.flavor, output.amounts(held.resources))
            for node, held in ((claim.node, claim.instance) for claim in claims)
        ],
    )
    output.say(f"{len(claims)} of {output.counted(len(live.table.claims), 'claim')}.")
    return 0


def _release(arguments: argparse.Namespace, config: Config) -> int:
    instances = list(dict.fromkeys(arguments.instances))
    if count := release(store := Store(config.settings), instances):
        log_change(store, f"Released {output.counted(count, 'claim')} of {', '.join(instances)}")
    others = f" {len(instances) - count} had none." * (count < len(instances))
    return output.answer(
        arguments.format, {"released": count}, f"Released {output.counted(count, 'claim')}.{others}"
    )
