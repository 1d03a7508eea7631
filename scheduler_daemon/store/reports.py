import msgspec

from scheduler_daemon.fleet.table import decode_instances, decode_node
from scheduler_daemon.model.layout import Layout, has_place, pci_pool, stored_instances
from scheduler_daemon.model.node import Node
from scheduler_daemon.store.digests import digest_of


class _Emptied(msgspec.Struct):
    none: list[str] = []


_decode_emptied = msgspec.json.Decoder(list[_Emptied]).decode


def pack_report(node: Node) -> dict[str, object]:
    # A plan stands when only a node's load has moved, but not when what the node is has changed.
    shape = digest_of(
        *(
            node.host,
            node.uuid,
            node.cell,
            node.inventory,
            sorted(node.traits),
            node.numa,
            node.pci_pools,
            node.providers,
        ),
        *(node.hypervisor_type, node.hypervisor_version, node.cpu_info, node.supported_instances),
    )
    return {
        "node": node.node,
        "host": node.host,
        "uuid": node.uuid,
        "shape": shape,
        "cells": [str(cell.id) for cell in node.numa],
        "pci_pools": list(map(pci_pool, node.pci_pools)),
        "failed_builds": node.failed_builds,
        "facts": node.packed_facts().decode(),
        "instances": msgspec.json.encode(stored_instances(node), order="deterministic").decode(),
    }


def unpack_report(facts: bytes, instances: bytes) -> Node:
    node, listed = decode_node(facts), decode_instances(instances)
    if any(map(has_place, listed)):
        listed = list(map(Layout.of(node).within, listed))
    if b'"none"' in instances:
        listed = [
            msgspec.structs.replace(
                each, **{name: {} if name == "allocations" else [] for name in emptied.none}
            )
            for each, emptied in zip(listed, _decode_emptied(instances), strict=True)
        ]
    return msgspec.structs.replace(node, instances=listed)
