"""Whether a state of the ledger has room for a call."""


def has_room(setup, state, call):
    """True only if the instances fit one after another, whichever host the weighers prefer each time."""
    (first, *others), group = call.instances, call.holding.group
    is_affinity = group and not setup.groups[group]
    if others and _is_partly_placed(state, call.instances, is_affinity):
        return False
    state = state.without_claims_of(call.instances)
    nodes = call.nodes if call.method == "claim" else state.totals
    slots = {
        node: _slots(setup, state, node, first, call.holding.size)
        for node in nodes
        if state.is_up(node) and node != call.ignored
    }
    members = state.members(group, without=first) if group else {}
    if is_affinity and not members:
        # The first instance decides for all, and may go to any host that has room for one.
        return min(filter(None, slots.values()), default=0) >= len(call.instances)
    if is_affinity:
        slots = {node: count for node, count in slots.items() if node in members}
    elif group:
        most = setup.groups[group]
        slots = {node: min(count, max(most - members.get(node, 0), 0)) for node, count in slots.items()}
    return sum(slots.values()) >= len(call.instances)


def _is_partly_placed(state, instances, is_affinity):
    """A batch that comes again keeps what it has, which ties down the rest."""
    is_listed = any(name in listed for listed in state.listed.values() for name in instances)
    return is_listed or (is_affinity and any(name in state.claims for name in instances))


def _slots(setup, state, node, instance, size):
    pools = list(zip(setup.capacity, state.used(node), state.listed_size(instance, node), size, strict=True))
    if any(used > limit for limit, used, _, _ in pools):
        return 0
    return min((limit - used + had) // asked for limit, used, had, asked in pools)
