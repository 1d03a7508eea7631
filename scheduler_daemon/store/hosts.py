"""What an operator does to nodes."""

from collections.abc import Collection

from msgspec import structs

from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.store.aggregates import edit_aggregates
from scheduler_daemon.store.connection import Store

_BATCH = 100


def set_flags(store: Store, nodes: list[str], **flags: bool | str) -> None:
    """Any of `disabled`, `forced_down` and `reason`."""
    for start in range(0, len(nodes), _BATCH):
        store.run("host", nodes=nodes[start : start + _BATCH], flags=flags)


def retire(store: Store, nodes: list[str], emptied_hosts: Collection[str]) -> list[Aggregate]:
    """Remove nodes with all that they hold. Returns the aggregates that `emptied_hosts` have left."""
    for start in range(0, len(nodes), _BATCH):
        store.run("host", nodes=nodes[start : start + _BATCH])
    return edit_aggregates(
        store,
        lambda aggregates: [
            structs.replace(each, hosts=kept)
            for each in aggregates.values()
            if len(kept := tuple(host for host in each.hosts if host not in emptied_hosts)) < len(each.hosts)
        ],
    )
