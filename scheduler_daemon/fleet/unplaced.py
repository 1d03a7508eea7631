"""Use that a node reports of a class which only its providers have, without saying which provider."""

from collections import Counter
from collections.abc import Mapping
from functools import partial

from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.model.layout import provider_pool


def unplaced_on_children(fleet: Fleet, row: int, own: Mapping[str, int]) -> Counter[str]:
    """By pool. It fills the children in turn, and the last takes what is left. `own` does not count."""
    table, spilled = table_of(fleet), Counter[str]()
    children, used = table.layouts[row].providers.values(), table.records[row].parts
    for name in {name for child in children for name in child.inventory} - table.inventories[row].keys():
        left = table.used(name).item(row) - own.get(name, 0)
        for child in (each for each in children if left > 0 and name in each.inventory):
            pool = provider_pool(child.name, name, shared=False)
            spilled[pool] = min(left, max(child.inventory[name].limit - used.get(pool, 0), 0))
            left -= spilled[pool]
        if left > 0:
            spilled[pool] += left
    return spilled


def unplaced_on_shared(fleet: Fleet) -> Counter[str]:
    """By pool, over all hosts. Each host's goes to the first of its shared providers that has the class."""
    table, spilled = table_of(fleet), Counter[str]()
    providers = {each.name: each for aggregate in table.aggregates.values() for each in aggregate.providers}
    for provider in providers.values():
        for name in provider.inventory:
            hosts = table.memberships.map(
                ("first", provider.name, name), partial(_is_first, provider.name, name)
            )
            if amount := int(table.used(name) @ (hosts & (fleet.pool(name).total == 0))):
                spilled[provider_pool(provider.name, name, shared=True)] = amount
    return spilled


def _is_first(provider: str, resource_class: str, member: Membership) -> bool:
    return provider == next(
        (name for name, each in member.providers.items() if resource_class in each.inventory), None
    )
