from collections.abc import Collection, Mapping

from msgspec import structs

from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.snapshot import RetiredNode
from scheduler_daemon.store.aggregates import to_write
from scheduler_daemon.store.changes import Change, make_change
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.mirror import decode_state

_RETIREMENT_WEIGHT = 20  # a node takes its instances with it


def set_flags(store: Store, nodes: list[str], **flags: bool | str) -> None:
    """Set any of `disabled`, `forced_down` and `reason`. Enabling a retired node frees its name."""

    def fill(change: Change, _: object) -> None:
        for node in nodes:
            change.batch_for(3).flags[node] = flags

    make_change(store, fill)


def retire(store: Store, host_of: Mapping[str, str], emptied_hosts: Collection[str]) -> list[str]:
    """Remove nodes with all that they hold, and return the aggregates that `emptied_hosts` have left."""

    def fill(change: Change, aggregates: dict[str, Aggregate]) -> list[str]:
        leaving = {*emptied_hosts, *(node for node, host in host_of.items() if host in emptied_hosts)}
        left = [each for each in aggregates.values() if not leaving.isdisjoint(each.hosts)]
        for node, host in host_of.items():
            names = ", ".join(each.name for each in left if host in each.hosts or node in each.hosts)
            reason = f"It was retired, and has left {names}" if names else "It was retired"
            change.batch_for(_RETIREMENT_WEIGHT).retire.append(
                RetiredNode(node=node, host=host, reason=reason[:255])
            )
        # The aggregates were read at the version that the commit checks, so they belong in the first batch.
        # Until the other batches land, their nodes must not be offered outside those aggregates.
        first, *others = change.batches
        first.flags = {each.node: {"disabled": True} for batch in others for each in batch.retire}
        first.aggregates = [
            to_write(structs.replace(each, hosts=tuple(host for host in each.hosts if host not in leaving)))
            for each in left
        ]
        return [each.name for each in left]

    return make_change(store, fill)


def forget(store: Store, places: Collection[tuple[str, str]]) -> None:
    """Take each instance off a node, with any claim there, unless the node has a live agent."""

    def fill(change: Change, _: object) -> None:
        for place in places:
            change.batch_for(_RETIREMENT_WEIGHT).forget.append(place)

    make_change(store, fill)


def retired_nodes(states: Mapping[str, bytes]) -> list[RetiredNode]:
    decoded = ((node, decode_state(packed)) for node, packed in sorted(states.items()))
    return [
        RetiredNode(node=node, host=state.host, reason=state.reason)
        for node, state in decoded
        if not state.uuid
    ]
