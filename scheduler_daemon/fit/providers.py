"""A node's providers supply request groups by Placement's rules."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from scheduler_daemon.fit.provider_search import Need, OutOfSteps, Room, Rules, Search, members
from scheduler_daemon.fit.request_groups import NumberedGroups, RequestGroup
from scheduler_daemon.fleet.table import NOTHING
from scheduler_daemon.model.topology import Inventory

MAX_STEPS = 2000  # a step is one provider tried for one group

_GROUPS_NAMED = 4
_OWN_FIRST = attrgetter("shared", "name")


class Supplier(NamedTuple):
    name: str  # "" for the node itself
    parent: str | None  # None for the node and for shared providers
    inventory: Mapping[str, Inventory]
    free: Mapping[str, int]
    traits: frozenset[str]
    shared: bool


@dataclass(frozen=True, slots=True)
class Allocation:
    amounts: dict[str, dict[str, int]]  # by supplier, for those that give something
    mappings: dict[str, list[str]]  # each group's suppliers, by its suffix


def allocate(
    unnumbered: RequestGroup,
    numbered: NumberedGroups,
    suppliers: Sequence[Supplier],
    choices: Mapping[str, Collection[str]] = NOTHING,
) -> Allocation | str:
    """Return one way to supply every group, or the reason why none was found.

    `choices` confines some groups, by suffix, to the suppliers that it names.
    """
    suppliers = sorted(suppliers, key=_OWN_FIRST)
    room = _room((unnumbered, *numbered.groups), suppliers)
    needs = _needs(unnumbered, numbered, suppliers, room)
    if isinstance(needs, str):
        return needs
    for index, need in enumerate(needs if choices else ()):
        if (names := choices.get(need.suffix)) is not None:
            if not (able := sum(1 << each for each in members(need.able) if suppliers[each].name in names)):
                return f"no provider that can serve group {need.suffix} has a suitable device"
            needs[index] = need._replace(able=able)

    chosen: list[tuple[Need, int]] = []
    search = None
    for rivals in _rivals(needs, numbered, len(suppliers), traits_bind=bool(unnumbered.required)):
        first = rivals[0]
        if len(rivals) == 1 and (first.suffix or not unnumbered.required):
            chosen.append((first, next(members(first.able))))
            continue
        search = search or Search(room, _rules(unnumbered, numbered, suppliers), MAX_STEPS)
        try:
            providers = search.choose(rivals)
        except OutOfSteps:
            return f"gave up after {MAX_STEPS} steps of searching for providers for {_named(rivals)}"
        if providers is None:
            return _conflict(rivals, unnumbered, numbered)
        chosen += zip(rivals, providers, strict=True)
    return _allocation(chosen, suppliers)


def _room(groups: Iterable[RequestGroup], suppliers: Sequence[Supplier]) -> Room:
    room: Room = {name: {} for group in groups for name, _ in group.resources}
    for number, supplier in enumerate(suppliers):
        for name, inventory in supplier.inventory.items():
            if name in room:
                room[name][number] = min(supplier.free.get(name, 0), inventory.max_unit or inventory.total)
    return room


def _needs(
    unnumbered: RequestGroup, numbered: NumberedGroups, suppliers: Sequence[Supplier], room: Room
) -> list[Need] | str:
    needs = []
    traits_found = frozenset[str]()
    for resource in unnumbered.resources:
        if not (able := _able((resource,), frozenset(), unnumbered.forbidden, suppliers, room)):
            return f"no provider has {_described((resource,), (), unnumbered.forbidden)}"
        needs.append(Need("", (resource,), able))
        if unnumbered.required:
            traits_found = traits_found.union(*[suppliers[each].traits for each in members(able)])
    if lacking := unnumbered.required - traits_found:
        return f"no provider of the ungrouped resources has {', '.join(sorted(lacking))}"

    known: dict[object, int] = {}  # groups are often alike
    for group in numbered.groups:
        asked = (group.resources, group.required, group.forbidden)
        if not (able := known.get(asked) or _able(*asked, suppliers, room)):
            return f"no provider has {_described(*asked)} for group {group.suffix}"
        known[asked] = able
        needs.append(Need(group.suffix, group.resources, able))
    return needs


def _able(
    resources: Sequence[tuple[str, int]],
    required: frozenset[str],
    forbidden: frozenset[str],
    suppliers: Sequence[Supplier],
    room: Room,
) -> int:
    able = 0
    for number in room[resources[0][0]] if resources else range(len(suppliers)):
        supplier = suppliers[number]
        for name, amount in resources:
            if room[name].get(number, 0) < amount:
                break
            units = supplier.inventory[name]
            if amount < units.min_unit or amount % units.step_size:
                break
        else:
            if required <= supplier.traits and forbidden.isdisjoint(supplier.traits):
                able |= 1 << number
    return able


def _rivals(
    needs: Sequence[Need], numbered: NumberedGroups, width: int, *, traits_bind: bool
) -> list[list[Need]]:
    """Split the needs into sets that cannot affect each other, so that each set is searched once."""
    lanes: dict[object, int] = {}  # for each thing that ties needs, where its bits start
    sets: dict[int, list[Need]] = {}  # by the bits of all that ties them
    for need in needs:
        ties = 0 if need.resources else 1 << lanes.setdefault((need.suffix,), width * len(lanes))
        for name, _ in need.resources:
            ties |= need.able << lanes.setdefault(name, width * len(lanes))
        if need.suffix:
            if numbered.isolate:
                ties |= need.able << lanes.setdefault("isolate", width * len(lanes))
            for suffixes in numbered.same_subtree:
                if need.suffix in suffixes:
                    ties |= 1 << lanes.setdefault(suffixes, width * len(lanes))
        elif traits_bind:
            ties |= 1 << lanes.setdefault("traits", width * len(lanes))
        rivals = []
        for other in [other for other in sets if other & ties]:
            ties |= other
            rivals += sets.pop(other)
        sets[ties] = [*rivals, need]
    return [_hardest_first(each, numbered) if len(each) > 1 else each for each in sets.values()]


def _hardest_first(needs: Sequence[Need], numbered: NumberedGroups) -> list[Need]:
    subtrees = {suffix: at for at, suffixes in enumerate(numbered.same_subtree) for suffix in suffixes}
    return sorted(
        needs,
        key=lambda need: (
            bool(need.suffix),
            subtrees.get(need.suffix, len(numbered.same_subtree)),
            need.able.bit_count(),
            [(name, -amount) for name, amount in need.resources],
        ),
    )


def _rules(unnumbered: RequestGroup, numbered: NumberedGroups, suppliers: Sequence[Supplier]) -> Rules:
    parents: list[int | None] = []
    if numbered.same_subtree:
        numbers: dict[str | None, int] = {
            each.name: number for number, each in enumerate(suppliers) if not each.shared
        }
        parents = [numbers.get(each.parent) for each in suppliers]
    traits = [each.traits for each in suppliers]
    return Rules(numbered.isolate, numbered.same_subtree, unnumbered.required, traits, parents)


def _allocation(chosen: Iterable[tuple[Need, int]], suppliers: Sequence[Supplier]) -> Allocation:
    amounts: dict[str, dict[str, int]] = {}
    mappings: dict[str, list[str]] = {}
    for need, number in chosen:
        supplier = suppliers[number].name
        if supplier not in mappings.setdefault(need.suffix, []):
            mappings[need.suffix].append(supplier)
        for name, amount in need.resources:
            given = amounts.setdefault(supplier, {})
            given[name] = given.get(name, 0) + amount
    return Allocation(amounts, mappings)


def _described(
    resources: Iterable[tuple[str, int]], required: Iterable[str], forbidden: Iterable[str]
) -> str:
    amounts = " and ".join(f"{amount} {name}" for name, amount in resources) or "a place"
    traits = (("with", ", ".join(sorted(required))), ("without", ", ".join(sorted(forbidden))))
    return f"{amounts} {' and '.join(f'{word} {names}' for word, names in traits if names)}".rstrip()


def _named(needs: Sequence[Need]) -> str:
    suffixes = sorted((need.suffix for need in needs if need.suffix), key=lambda each: (len(each), each))
    names = ["the ungrouped resources"] if len(suffixes) < len(needs) else []
    if suffixes:
        more = f" and {len(suffixes) - _GROUPS_NAMED} more" if len(suffixes) > _GROUPS_NAMED else ""
        names.append(f"group{'s' * (len(suffixes) > 1)} {', '.join(suffixes[:_GROUPS_NAMED])}{more}")
    return " and ".join(names)


def _conflict(rivals: Sequence[Need], unnumbered: RequestGroup, numbered: NumberedGroups) -> str:
    suffixes = {need.suffix for need in rivals}
    rules = []
    if "" in suffixes and unnumbered.required:
        rules.append(", ".join(sorted(unnumbered.required)))
    if numbered.isolate and len(suffixes - {""}) > 1:
        rules.append("group_policy=isolate")
    if any(len(each) > 1 and each[0] in suffixes for each in numbered.same_subtree):
        rules.append("same_subtree")
    classes = ", ".join(sorted({name for need in rivals for name, _ in need.resources})) or "places"
    condition = f" with {' and '.join(rules)}" if rules else ""
    return f"the providers cannot supply {classes} for {_named(rivals)} at once{condition}"
