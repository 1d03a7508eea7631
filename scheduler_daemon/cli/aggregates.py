import argparse
from collections.abc import Callable
from typing import Any

from scheduler_daemon.cli import output
from scheduler_daemon.cli.changes import log_change
from scheduler_daemon.cli.live import LiveFleet, refuse_in_nova_cloud
from scheduler_daemon.cli.output import print_json, say
from scheduler_daemon.cli.subcommands import Subcommands, pair_argument
from scheduler_daemon.cli.tables import print_fields, print_table
from scheduler_daemon.cli.usage import print_shared_providers, usage_bar
from scheduler_daemon.conf.config import Config
from scheduler_daemon.fleet.fleet import in_service
from scheduler_daemon.formats import typed
from scheduler_daemon.formats.fleet_file import aggregate_data
from scheduler_daemon.model.aggregate_clashes import refuse_clashes, refuse_other_spellings
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.store.aggregates import (
    hosts_of_zoned_nodes,
    read_aggregates,
    stored_hosts,
    to_delete,
    to_write,
)
from scheduler_daemon.store.changes import Change, make_change
from scheduler_daemon.store.client import Store

Aggregates = dict[str, Aggregate]

_MOST_SUGGESTIONS = 2


def add_to(subcommands: Subcommands) -> None:
    group = subcommands.group("aggregate", "list, show and change aggregates", "aggregate list")
    listing = group.add("list", _list, "list aggregates", "aggregate list --host compute-1")
    listing.add_argument("--host", help="only those that list this host")
    show = group.add("show", _show, "show an aggregate's metadata, hosts and usage", "aggregate show az1")
    summary = "create an aggregate, or change its metadata"
    change = group.add("set", _set, summary, "aggregate set az1 availability_zone=az1 --unset ssd")
    add = group.add("add-host", _add_hosts, "put hosts in an aggregate", "aggregate add-host az1 compute-1")
    summary = "take hosts out of an aggregate"
    remove = group.add("remove-host", _remove_hosts, summary, "aggregate remove-host az1 compute-1")
    delete = group.add("delete", _delete, "delete an aggregate; its hosts stay", "aggregate delete az1")
    for parser in (show, change, add, remove, delete):
        parser.add_argument("name", metavar="AGGREGATE", help="its name, or its UUID")
    change.add_argument("pairs", nargs="*", type=pair_argument, metavar="KEY=VALUE")
    change.add_argument("--unset", action="append", default=[], metavar="KEY", help="may be repeated")
    for parser in (add, remove):
        parser.add_argument("hosts", nargs="+", metavar="HOST")


def _find(aggregates: Aggregates, name: str) -> Aggregate | None:
    return aggregates.get(name) or next(
        (each for each in aggregates.values() if each.uuid == name.lower()), None
    )


def _named(aggregates: Aggregates, name: str) -> Aggregate:
    if not (aggregate := _find(aggregates, name)):
        hint = typed.suggestion(name, aggregates) or "; `aggregate set` creates one"
        raise InvalidInput(f"There is no aggregate {name!r}{hint}")
    return aggregate


def _metadata(aggregate: Aggregate) -> str:
    return ", ".join(f"{key}={value}" for key, value in aggregate.metadata.items())


def _list(arguments: argparse.Namespace, config: Config) -> int:
    aggregates = read_aggregates(Store(config.settings)).values()
    chosen = [each for each in aggregates if not arguments.host or arguments.host in each.hosts]
    if arguments.format == "json":
        print_json(list(map(aggregate_data, chosen)))
    else:
        print_table(
            ["Aggregate", ">Hosts", "Metadata"],
            [(each.name, len(each.hosts), _metadata(each)) for each in chosen],
        )
    return 0


def _show(arguments: argparse.Namespace, config: Config) -> int:
    live = LiveFleet(config)
    aggregate = _named({each.name: each for each in live.table.aggregates.values()}, arguments.name)
    unknown = [name for name in aggregate.hosts if not live.table.rows_of_host(live.table.host_of(name))]
    serving = in_service(live.fleet)
    rows = [row for row in live.table.rows_in(aggregate) if serving[row]]
    resources = live.usage.of(rows)
    names = {each.name for each in aggregate.providers}
    names.update(*(live.table.memberships[row].providers for row in rows))
    shared = {name: live.usage.shared[name] for name in sorted(names)}
    if arguments.format == "json":
        data = {"unknown_hosts": unknown, "resources": resources, "shared_providers": shared}
        print_json(aggregate_data(aggregate) | data)
        return 0
    print_fields(
        [
            ("Aggregate", f"{aggregate.name} ({aggregate.uuid})"),
            ("Metadata", _metadata(aggregate)),
            ("Hosts", ", ".join(sorted(aggregate.hosts, key=output.natural)) or "none"),
            ("Not in the fleet", ", ".join(unknown)),
        ]
    )
    if resources:
        say()
        print_table(
            ["Resource", "Used, on hosts in service"],
            [(name, usage_bar(name, resources)) for name in resources],
        )
    print_shared_providers(shared)
    return 0


def _set(arguments: argparse.Namespace, config: Config) -> int:
    refuse_in_nova_cloud(store := Store(config.settings), "aggregate set")

    def changed(aggregates: Aggregates) -> dict[str, Any]:
        found = _find(aggregates, arguments.name)
        data = aggregate_data(found) if found else {"name": arguments.name, "metadata": {}}
        for key in arguments.unset:
            if key not in data["metadata"]:
                raise InvalidInput(f"--unset: it has no key {key!r}{typed.suggestion(key, data['metadata'])}")
        if ":" in dict(arguments.pairs).get("availability_zone", ""):
            raise InvalidInput("A zone's name cannot hold a colon, which in a request is followed by a host")
        kept = {key: value for key, value in data["metadata"].items() if key not in arguments.unset}
        return {**data, "metadata": kept | dict(arguments.pairs)}

    edits = [*map("=".join, arguments.pairs), *(f"unset {key}" for key in arguments.unset)]
    return _change(arguments, store, changed, f"Set {', '.join(edits) or 'no metadata'} on")


def _add_hosts(arguments: argparse.Namespace, config: Config) -> int:
    refuse_in_nova_cloud(store := Store(config.settings), "aggregate add host")
    live = LiveFleet(config, arguments.hosts)
    known = {name: live.host_named(name) for name in arguments.hosts}
    if unknown := [name for name, host in known.items() if host is None]:
        refuse_other_spellings(unknown, present := stored_hosts(store))
    hosts = [host or name for name, host in known.items()]

    def changed(aggregates: Aggregates) -> dict[str, Any]:
        aggregate = _named(aggregates, arguments.name)
        return {**aggregate_data(aggregate), "hosts": list(dict.fromkeys([*aggregate.hosts, *hosts]))}

    status = _change(arguments, store, changed, f"Added {', '.join(hosts)} to")
    # Not an error: a host should be in its isolating aggregate before it first reports.
    for number, name in enumerate(unknown):  # a suggestion compares every name, so only a few get one
        hint = typed.suggestion(name, present) if number < _MOST_SUGGESTIONS else ""
        output.warn(f"The fleet has no host {name!r} yet{hint}")
    return status


def _remove_hosts(arguments: argparse.Namespace, config: Config) -> int:
    refuse_in_nova_cloud(store := Store(config.settings), "aggregate remove host")
    live = LiveFleet(config, arguments.hosts)

    def changed(aggregates: Aggregates) -> dict[str, Any]:
        aggregate, leaving = _named(aggregates, arguments.name), set()
        for name in arguments.hosts:
            host = live.table.host_of(name) if name in aggregate.hosts else live.host_named(name)
            if not (members := {each for each in aggregate.hosts if live.table.host_of(each) == host}):
                raise InvalidInput(
                    f"{aggregate.name!r} has no host {name!r}{typed.suggestion(name, aggregate.hosts)}"
                )
            leaving |= members
        return {
            **aggregate_data(aggregate),
            "hosts": [each for each in aggregate.hosts if each not in leaving],
        }

    return _change(arguments, store, changed, f"Removed {', '.join(arguments.hosts)} from")


def _change(
    arguments: argparse.Namespace, store: Store, changed: Callable[[Aggregates], dict[str, Any]], action: str
) -> int:
    def fill(change: Change, stored: Aggregates) -> Aggregate:
        try:
            aggregate = typed.parse(typed.untyped(changed(stored)), Aggregate)
        except typed.FieldError as error:
            raise InvalidInput(f"Invalid aggregate: {error}") from None
        after = [*(each for each in stored.values() if each.name != aggregate.name), aggregate]
        refuse_clashes(after, [stored.values()], hosts_of_zoned_nodes(store, after))
        change.batches[0].aggregates.append(to_write(aggregate))
        return aggregate

    aggregate = make_change(store, fill)
    log_change(store, f"{action} the aggregate {aggregate.name}")
    hosts = output.counted(len(aggregate.hosts), "host")
    text = f"{aggregate.name} has {hosts} and {_metadata(aggregate) or 'no metadata'}."
    return output.answer(arguments.format, aggregate_data(aggregate), text)


def _delete(arguments: argparse.Namespace, config: Config) -> int:
    refuse_in_nova_cloud(store := Store(config.settings), "aggregate delete")
    aggregate = _named(read_aggregates(store), arguments.name)
    make_change(store, lambda change, _: change.batches[0].aggregates.append(to_delete(aggregate)))
    log_change(store, f"Deleted the aggregate {aggregate.name}")
    text = f"Deleted {aggregate.name}, which had {output.counted(len(aggregate.hosts), 'host')}."
    return output.answer(arguments.format, {"deleted": aggregate_data(aggregate)}, text)
