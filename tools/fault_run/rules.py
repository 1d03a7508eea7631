"""The hard rules, stated apart from the product: what a claim must keep, and when there is room."""

from collections import Counter

RACK, OWNER = "rack", "filter_tenant_id"


def broken_policy(setup, state, instance, group, node):
    """How a claim would break its group's policy, if it would. The state lacks the instance's own claim."""
    others = state.members(group, without=instance)
    if not (most := setup.groups[group]):
        hosts = set().union(*_bound_for(state, others, instance))
        is_apart = hosts and node not in hosts | state.destinations(instance)
        return is_apart and f"the affinity group is on or bound for {sorted(hosts)}"
    own, rack = state.places(instance), state.value_of(node, RACK)
    if node not in own and _by_node(state, others)[node] >= most:
        return f"it already holds {most}"
    if group not in setup.in_rack or rack in {state.value_of(each, RACK) for each in own}:
        return None
    return _by_rack(state, others)[rack] >= setup.in_rack[group] and f"its rack, {rack}, is full"


def admits(state, node, tenant):
    return state.value_of(node, OWNER) in (None, tenant)


def has_room(setup, state, call):
    """True only if the instances fit one after another, whichever host the weighers prefer each time."""
    (first, *rest), group = call.instances, call.holding.group
    is_affinity = group and not setup.groups[group]
    if rest and _is_partly_placed(state, call.instances, is_affinity):
        return False
    state = state.without_claims_of(call.instances)
    slots = {
        node: _slots(setup, state, node, first, call.holding.size)
        for node in (call.nodes if call.method == "claim" else state.totals)
        if state.is_up(node) and node != call.ignored and admits(state, node, call.tenant)
    }
    others = state.members(group, without=first) if group else set()
    if is_affinity:
        if not (bound_for := _bound_for(state, others, first)):
            # The first instance decides for all, and may go to any host that has room for one.
            return min(filter(None, slots.values()), default=0) >= len(call.instances)
        sure = {node for nodes in bound_for if len(nodes) == 1 for node in nodes}
        slots = {node: slots[node] for node in sure & slots.keys()}
    elif group:
        held = _by_node(state, others)
        slots = {node: min(count, max(setup.groups[group] - held[node], 0)) for node, count in slots.items()}
    if group in setup.in_rack:
        held, in_racks = _by_rack(state, others), Counter()
        for node, count in slots.items():
            in_racks[state.value_of(node, RACK)] += count
        slots = {
            rack: min(count, max(setup.in_rack[group] - held[rack], 0))
            for rack, count in in_racks.items()
            if rack
        }
    return sum(slots.values()) >= len(call.instances)


def _bound_for(state, others, instance):
    """An instance that exists may leave members on dead hosts behind, since they will follow it."""
    exists = bool(state.reporters(instance))
    return [nodes for each in others if (nodes := state.destinations(each, alive=exists))]


def _by_node(state, members):
    return Counter(node for each in members for node in state.places(each))


def _by_rack(state, members):
    return Counter(
        rack for each in members for rack in {state.value_of(node, RACK) for node in state.places(each)}
    )


def _is_partly_placed(state, instances, is_affinity):
    """A batch that comes again keeps what it has, which ties down the rest."""
    is_listed = any(name in listed for listed in state.listed.values() for name in instances)
    return is_listed or (is_affinity and any(name in state.claims for name in instances))


def _slots(setup, state, node, instance, size):
    pools = list(zip(setup.capacity, state.used(node), state.listed_size(instance, node), size, strict=True))
    if any(used > limit for limit, used, _, _ in pools):
        return 0
    return min((limit - used + had) // asked for limit, used, had, asked in pools)
