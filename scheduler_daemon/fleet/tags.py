"""Which nodes run instances of a flavor, or with an image property."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping

from scheduler_daemon.model.image_properties import canonical_properties
from scheduler_daemon.model.node import Instance

Tag = tuple[str, ...]

ANY_INSTANCE: Tag = ()  # every instance carries it


def flavor_tag(name: str) -> Tag:
    return (name,)


def image_property_tag(key: str, value: str) -> Tag:
    return (key, value)


class TagIndex:
    """Costs nothing until a rule first asks; after that it unpacks only the nodes that have changed."""

    def __init__(self) -> None:
        self._counts: dict[Tag, dict[str, int]] = {}
        self._tags_of: dict[str, tuple[Tag, ...]] = {}
        self._outdated: set[str] | None = None

    def outdate(self, node: str) -> None:
        if self._outdated is not None:
            self._outdated.add(node)

    def counts(
        self, tag: Tag, nodes: Collection[str], instances_of: Callable[[str], Iterable[Instance]]
    ) -> Mapping[str, int]:
        for node in nodes if self._outdated is None else self._outdated:
            self._index(node, instances_of(node) if node in nodes else ())
        self._outdated = set()
        return self._counts.get(tag, {})

    def _index(self, node: str, instances: Iterable[Instance]) -> None:
        for tag in self._tags_of.pop(node, ()):
            del self._counts[tag][node]
            if not self._counts[tag]:
                del self._counts[tag]
        found: Counter[Tag] = Counter()
        for instance in instances:
            found.update([ANY_INSTANCE, flavor_tag(instance.flavor)])
            properties = canonical_properties(instance.image_properties)
            found.update(image_property_tag(key, str(value)) for key, value in properties.items())
        for tag, count in found.items():
            self._counts.setdefault(tag, {})[node] = count
        if found:
            self._tags_of[node] = tuple(found)
