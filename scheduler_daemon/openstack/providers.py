from collections import defaultdict
from typing import Any, NamedTuple

from scheduler_daemon.model.errors import SchedulerUnavailable
from scheduler_daemon.model.topology import Inventory, Provider
from scheduler_daemon.openstack.placement import PlacementClient

_LARGEST_RATIO = 10_000

Allocations = dict[str, dict[str, int]]  # by consumer, then by resource class


class Listed(NamedTuple):
    name: str
    parent: str | None
    generation: int


class Sharing(NamedTuple):
    provider: Provider
    roots: frozenset[str]  # of the trees that it serves


class Listing(NamedTuple):
    trees: dict[str, dict[str, Listed]]  # by the root's UUID, then by each provider's
    sharing: list[Sharing]


class Reading(NamedTuple):
    provider: Provider
    generation: int
    allocations: Allocations


class Providers:
    def __init__(self, placement: PlacementClient) -> None:
        self._placement = placement

    def listing(self, before: Listing | None = None) -> Listing:
        """List the providers, or return `before` itself if no generation has moved."""
        trees = defaultdict[str, dict[str, Listed]](dict)
        for each in self._list(""):
            listed = Listed(each["name"], each["parent_provider_uuid"], each["generation"])
            trees[each["root_provider_uuid"]][each["uuid"]] = listed
        if before and before.trees == trees:
            return before
        return Listing(
            dict(trees), list(map(self._sharing, self._list("?required=MISC_SHARES_VIA_AGGREGATE")))
        )

    def tree(self, listed: dict[str, Listed], before: dict[str, Reading]) -> dict[str, Reading]:
        """Return the providers that still exist, by UUID. `before` spares reading what has not changed."""
        readings = {}
        for uuid, (name, parent, _) in listed.items():
            if not (body := self._get(f"/resource_providers/{uuid}/allocations")):
                continue
            generation, allocations = body["resource_provider_generation"], _allocations(body)
            parent_name = listed[parent].name if parent in listed and listed[parent].parent else ""
            old = before.get(uuid)
            if (
                old
                and (old.provider.name, old.provider.parent) == (name, parent_name)
                # One claim moves the generation by one, but so may several, and hide a changed trait.
                and generation - old.generation == len(allocations.keys() - old.allocations.keys()) <= 1
            ):
                provider = old.provider
            else:
                provider = self._provider(uuid, name, parent_name)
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
            inventory={kind: _inventory(each) for kind, each in sorted(inventories.items())},
            traits=sorted(self._get(f"/resource_providers/{uuid}/traits").get("traits", [])),
        )

    def _list(self, query: str) -> list[dict[str, Any]]:
        found = self._get(f"/resource_providers{query}").get("resource_providers")
        if not isinstance(found, list):
            raise SchedulerUnavailable("Placement lists no providers; check the endpoint in [placement]")
        return found

    def _get(self, path: str) -> dict[str, Any]:
        answer = self._placement.ask("GET", path)
        if answer.status == 404 and "placement." in answer.error:  # a proxy's 404 says nothing of providers
            return {}
        if answer.status != 200 or not isinstance(answer.body, dict):
            raise SchedulerUnavailable(f"Placement refused GET {path}: {answer.error[:300]}")
        return answer.body


def _allocations(body: dict[str, Any]) -> Allocations:
    return {consumer: each["resources"] for consumer, each in body.get("allocations", {}).items()}


def _inventory(given: dict[str, Any]) -> Inventory:
    total, ratio = given["total"], given["allocation_ratio"]
    return Inventory(
        total,
        min(given["reserved"], total) if ratio > 0 else total,
        min(float(ratio), _LARGEST_RATIO) if ratio > 0 else 1.0,
        given["min_unit"],
        given["max_unit"],
        given["step_size"],
    )
