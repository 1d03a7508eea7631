"""Placement's tables beside what Redis holds, read without the code that mirrors them."""

from collections import Counter, defaultdict

from scheduler_daemon import api


def providers(database):
    """Their UUIDs, by name."""
    return dict(database.query("select name, uuid from placement.resource_providers"))


def allocations(database):
    """By consumer, host and resource class."""
    found = {}
    for consumer, host, name, used in database.query(
        "select a.consumer_id, p.name, c.name, a.used from placement.allocations a"
        " join placement.resource_providers p on p.id = a.resource_provider_id"
        " join placement.resource_classes c on c.id = a.resource_class_id"
    ):
        found.setdefault(consumer, {}).setdefault(host, {})[name] = used
    return found


def differences(database, config_file):
    """A line for each thing that the two do not agree on. A pending claim is one."""
    placement, redis = _in_placement(database), _in_redis(config_file)
    return [
        f"{' '.join(key)}: {placement.get(key)} in Placement, {redis.get(key)} in Redis"
        for key in sorted({*placement, *redis})
        if placement.get(key) != redis.get(key)
    ]


def _in_placement(database):
    facts = {(host, "uuid"): uuid for host, uuid in providers(database).items()}
    for host, name, total, reserved, ratio in database.query(
        "select p.name, c.name, i.total, i.reserved, i.allocation_ratio from placement.inventories i"
        " join placement.resource_providers p on p.id = i.resource_provider_id"
        " join placement.resource_classes c on c.id = i.resource_class_id"
    ):
        facts[host, "inventory", name] = (total, reserved, ratio)
    for host, trait in database.query(
        "select p.name, t.name from placement.resource_provider_traits r"
        " join placement.resource_providers p on p.id = r.resource_provider_id"
        " join placement.traits t on t.id = r.trait_id"
    ):
        facts[host, "trait", trait] = True
    for (host,) in database.query(
        "select h.host from nova_api.host_mappings h join nova_api.cell_mappings c on c.id = h.cell_id"
        " where c.disabled"
    ):
        facts |= {(host, "trait", each): True for each in ("COMPUTE_STATUS_DISABLED", "CUSTOM_CELL_DISABLED")}
    held = defaultdict(Counter)
    consumers = allocations(database)
    instance_of = {
        migration: instance
        for cell in ("nova_cell1", "nova_cell2")
        for migration, instance in database.query(f"select uuid, instance_uuid from {cell}.migrations")
    }
    for consumer, hosts in consumers.items():
        for host, resources in hosts.items():
            held[host, "instance", instance_of.get(consumer, consumer)].update(resources)
    return facts | {key: dict(resources) for key, resources in held.items()}


def _in_redis(config_file):
    facts = {}
    for entry in api.dump_fleet(api.Config([config_file])).nodes:
        node = entry.report
        facts[node.node, "uuid"] = node.uuid
        for name, each in node.inventory.items():
            facts[node.node, "inventory", name] = (each.total, each.reserved, each.allocation_ratio)
        facts |= {(node.node, "trait", trait): True for trait in node.traits}
        facts |= {(node.node, "instance", each.uuid): each.resources for each in node.instances}
        facts |= {(node.node, "pending claim", each.uuid): each.resources for each in entry.pending}
    return facts
