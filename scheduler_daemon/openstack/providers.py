from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from scheduler_daemon.model.errors import SchedulerUnavailable
from scheduler_daemon.model.topology import Inventory, Provider
from scheduler_daemon.openstack.placement import PlacementClient
from scheduler_daemon.store.digests import digest_of

SHARES = "MISC_SHARES_VIA_AGGREGATE"

_LARGEST_RATIO = 10_000
# A read can be made again, and one that hangs holds up a cell's heartbeats. A long list takes longer.
_READ_SECONDS, _LIST_SECONDS = 20.0, 300.0

Allocations = dict[str, dict[str, int]]  # by consumer, then by resource class


class Listed(NamedTuple):
    name: str
    parent: str | None
    generation: int
    checksum: int | None = None  # of its allocations, which only Placement's database gives


class Sharing(NamedTuple):
    provider: Provider
    roots: frozenset[str]  # of the trees that it serves


class Listing(NamedTuple):
    trees: dict[str, dict[str, Listed]]  # by the root's UUID, then by each provider's
    sharing: list[Sharing]
    fingerprint: object = None

    def roots_by_name(self) -> dict[str, str]:
        return {tree[root].name: root for root, tree in self.trees.items() if root in tree}


class Reading(NamedTuple):
    provider: Provider
    generation: int
    allocations: Allocations
    checksum: int | None = None

    def is_as_listed(self, listed: Listed) -> bool:
        return self.generation == listed.generation and listed.checksum in (None, self.checksum)


Trees = Mapping[str, dict[str, Reading]]  # by the root's UUID, then by each provider's


class Providers:
    """This reads providers from Placement's API."""

    def __init__(self, placement: PlacementClient, threads: int) -> None:
        self._placement, self._pool = placement, ThreadPoolExecutor(threads, "placement")

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def generation(self, uuid: str) -> int | None:
        return self._get(f"/resource_providers/{uuid}").get("generation")

    def listing(self, before: Listing | None = None) -> Listing:
        """List the providers, or return `before` itself if no generation has moved."""
        trees = defaultdict[str, dict[str, Listed]](dict)
        for each in self._list(""):
            listed = Listed(each["name"], each["parent_provider_uuid"], each["generation"])
            trees[each["root_provider_uuid"]][each["uuid"]] = listed
        if before and before.trees == trees:
            return before
        return Listing(dict(trees), list(map(self._sharing, self._list(f"?required={SHARES}"))))

    def trees(self, wanted: Mapping[str, dict[str, Listed]], before: Trees) -> Trees:
        """Return those providers of each tree that still exist."""
        readings = self._pool.map(lambda root: self._tree(wanted[root], before.get(root, {})), wanted)
        return dict(zip(wanted, readings, strict=True))

    def _tree(self, listed: dict[str, Listed], before: dict[str, Reading]) -> dict[str, Reading]:
        readings = {}
        for uuid, (name, *_) in listed.items():
            if not (body := self._get(f"/resource_providers/{uuid}/allocations")):
                continue
            generation, allocations = body["resource_provider_generation"], _allocations(body)
            parent, old = parent_name(uuid, listed), before.get(uuid)
            if (
                old
                and (old.provider.name, old.provider.parent) == (name, parent)
                # One claim moves the generation by one, but so may several, and hide a changed trait.
                and generation - old.generation == len(allocations.keys() - old.allocations.keys()) <= 1
            ):
                provider = old.provider
            else:
                provider = self._provider(uuid, name, parent)
            readings[uuid] = Reading(provider, generation, allocations)
        return readings

    def allocations(self, uuid: str) -> Allocations:
        return _allocations(self._get(f"/resource_providers/{uuid}/allocations"))

    def _sharing(self, listed: dict[str, Any]) -> Sharing:
        aggregates = self._get(f"/resource_providers/{listed['uuid']}/aggregates").get("aggregates")
        members = self._list(f"?member_of=in:{','.join(aggregates)}") if aggregates else []
        roots = {each["root_provider_uuid"] for each in members} - {listed["root_provider_uuid"]}
        return Sharing(self._provider(listed["uuid"], listed["name"], ""), frozenset(roots))

    def _provider(self, uuid: str, name: str, parent: str) -> Provider:
        inventories = self._get(f"/resource_providers/{uuid}/inventories").get("inventories", {})
        return Provider(
            name=name or uuid,
            uuid=uuid,
            parent=parent,
            inventory={kind: inventory_of(each) for kind, each in sorted(inventories.items())},
            traits=sorted(self._get(f"/resource_providers/{uuid}/traits").get("traits", [])),
        )

    def _list(self, query: str) -> list[dict[str, Any]]:
        found = self._get(f"/resource_providers{query}", _LIST_SECONDS).get("resource_providers")
        if not isinstance(found, list):
            raise SchedulerUnavailable("Placement lists no providers; check the endpoint in [placement]")
        return found

    def _get(self, path: str, seconds: float = _READ_SECONDS) -> dict[str, Any]:
        answer = self._placement.ask("GET", path, seconds=seconds)
        if answer.status == 404 and "placement." in answer.error:  # a proxy's 404 says nothing of providers
            return {}
        if answer.status != 200 or not isinstance(answer.body, dict):
            raise SchedulerUnavailable(f"Placement refused GET {path}: {answer.error[:300]}")
        return answer.body


def _allocations(body: dict[str, Any]) -> Allocations:
    return {consumer: each["resources"] for consumer, each in body.get("allocations", {}).items()}


def generations_of(tree: Mapping[str, Listed] | Mapping[str, Reading]) -> str:
    return digest_of({uuid: each.generation for uuid, each in tree.items()})


def parent_name(uuid: str, tree: dict[str, Listed]) -> str:
    """Return the name of a provider's parent, or nothing if that is the node itself."""
    parent = tree.get(tree[uuid].parent or "")
    return parent.name if parent and parent.parent else ""


def inventory_of(given: dict[str, Any]) -> Inventory:
    total, ratio = given["total"], given["allocation_ratio"]
    return Inventory(
        total,
        min(given["reserved"], total) if ratio > 0 else total,
        min(float(ratio), _LARGEST_RATIO) if ratio > 0 else 1.0,
        given["min_unit"],
        given["max_unit"],
        given["step_size"],
    )
