import argparse
from collections.abc import Collection

import os_resource_classes

from scheduler_daemon.cli.changes import log_change
from scheduler_daemon.cli.inputs import size_argument
from scheduler_daemon.cli.live import refuse_in_nova_cloud
from scheduler_daemon.cli.output import amount, answer, natural, print_json, say, usage, warn
from scheduler_daemon.cli.subcommands import (
    Subcommands,
    amount_argument,
    name_argument,
    pair_argument,
    quota_class_argument,
)
from scheduler_daemon.cli.tables import print_table
from scheduler_daemon.conf.config import Config
from scheduler_daemon.formats.typed import suggestion
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.sharing import Account
from scheduler_daemon.store.changes import QuotaChange, make_change
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.feed import check_format
from scheduler_daemon.store.queries import read_view
from scheduler_daemon.store.quotas import read_accounts, read_quotas

_UNITS = {"MEMORY_MB": "M", "DISK_GB": "G"}


def add_to(subcommands: Subcommands) -> None:
    group = subcommands.group("quota", "limit what each project may hold", "quota list")
    listing = group.add("list", _list, "show each project's limits and use", "quota list")
    listing.add_argument("project", nargs="?", metavar="PROJECT", help="only this one")
    change = group.add("set", _set, "set limits; the others stay", "quota set research VCPU=512 VGPU=16")
    unset = group.add("unset", _unset, "remove limits; by default all", "quota unset research VGPU")
    for parser in (change, unset):
        parser.add_argument("project", type=name_argument, metavar="PROJECT")
    change.add_argument("limits", nargs="+", type=_limit_argument, metavar="CLASS=AMOUNT")
    unset.add_argument("classes", nargs="*", type=quota_class_argument, metavar="CLASS")


def _limit_argument(text: str) -> tuple[str, int]:
    name, value = pair_argument(text)
    name, value = quota_class_argument(name.strip()), value.strip()
    if name in _UNITS and value[-1:].isalpha():
        value = str(size_argument(value, _UNITS[name]))
    return name, amount_argument(value)


def _list(arguments: argparse.Namespace, config: Config) -> int:
    store = Store(config.settings)
    check_format(store)
    quotas, accounts = read_quotas(store), read_accounts(store)
    projects = (
        [arguments.project] if arguments.project else sorted(quotas.keys() | accounts.keys(), key=natural)
    )
    listed = [(each, quotas.get(each, {}), accounts.get(each, Account())) for each in projects]
    if arguments.format == "json":
        print_json(
            [
                {"project_id": name, "limits": limits, "used": use.held, "preemptible": use.preemptible}
                for name, limits, use in listed
            ]
        )
        return 0
    rows = [
        (
            project,
            name,
            amount(name, limits[name]) if name in limits else "none",
            usage(name, use.held.get(name, 0), limits[name])
            if limits.get(name)
            else amount(name, use.held.get(name, 0)),
            amount(name, use.preemptible.get(name, 0)),
        )
        for project, limits, use in listed
        for name in sorted({*limits, *use.held, *use.preemptible})
    ]
    if rows:
        print_table(["Project", "Class", ">Limit", "Used", ">Preemptible"], rows)
    else:
        say(
            "No such project has a quota or holds anything."
            if arguments.project
            else "No project has a quota or holds anything."
        )
    return 0


def _set(arguments: argparse.Namespace, config: Config) -> int:
    store, limits = _store(config), dict(arguments.limits)
    for name, limit in arguments.limits:
        if limits[name] != limit:
            raise InvalidInput(f"{name} is given twice, as {limit} and as {limits[name]}")
    _check_classes(store, limits)
    given = ", ".join(f"{name}={limit}" for name, limit in limits.items())
    status = _change(
        arguments,
        store,
        QuotaChange(arguments.project, limits),
        f"Set the quota of {arguments.project}: {given}",
    )
    held = read_accounts(store).get(arguments.project, Account()).held
    for name, limit in limits.items():
        if held.get(name, 0) > limit:
            warn(f"The project already holds {held[name]} {name}. That stays, but it gets no more")
    return status


def _unset(arguments: argparse.Namespace, config: Config) -> int:
    store, project = _store(config), arguments.project
    quotas = read_quotas(store)
    if project not in quotas:
        raise InvalidInput(f"The project {project!r} has no quota{suggestion(project, quotas)}")
    for name in (each for each in arguments.classes if each not in quotas[project]):
        raise InvalidInput(
            f"The quota of {project!r} does not limit {name}; it limits {', '.join(quotas[project])}"
        )
    change = QuotaChange(project, unset=arguments.classes, replaces=not arguments.classes)
    return _change(
        arguments,
        store,
        change,
        f"Removed from the quota of {project}: {', '.join(arguments.classes or quotas[project])}",
    )


def _store(config: Config) -> Store:
    store = Store(config.settings)
    check_format(store)
    refuse_in_nova_cloud(store, "quota set")
    return store


def _check_classes(store: Store, names: Collection[str]) -> None:
    """A limit on a misspelt class would limit nothing."""
    if not (unusual := {*names}.difference(os_resource_classes.STANDARDS)):
        return
    table = read_view(store).table
    offered = {
        *table.provided_classes,
        *(name for row in range(len(table)) for name in table.inventories[row]),
    }
    offered.update(
        f"PCI:{pool.vendor_id}:{pool.product_id}"
        for row in range(len(table))
        for pool in table.layouts[row].pci_pools.values()
    )
    for name in sorted(unusual - offered):
        hint = suggestion(name, offered.union(os_resource_classes.STANDARDS))
        if not name.startswith(("CUSTOM_", "PCI:")):
            raise InvalidInput(f"There is no resource class {name}{hint}")
        warn(f"No host has {name} yet{hint}")


def _change(arguments: argparse.Namespace, store: Store, change: QuotaChange, text: str) -> int:
    make_change(store, lambda whole, _: whole.batch_for(1).quotas.append(change))
    log_change(store, text)
    return answer(
        arguments.format,
        {"project_id": change.project_id, "limits": read_quotas(store).get(change.project_id, {})},
        f"{text}.",
    )
