"""A routed network has segments, and only the hosts in a segment's aggregate reach that segment."""

from functools import cached_property
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import NoValidHost
from scheduler_daemon.model.request import Destination, NetworkRequest, SelectCall
from scheduler_daemon.openstack.placement import PlacementClient
from scheduler_daemon.openstack.service_client import ServiceClient
from scheduler_daemon.store.client import Store

_READ_SECONDS = 30.0
_NOT_NETWORKS = (None, "", "auto", "none")  # Nova's API passes these words on in place of an id


class NeutronClient(ServiceClient):
    section, service_type, default_seconds = "neutron", "network", 30.0


class RoutedNetworks:
    def __init__(self, config: Config, placement: PlacementClient, store: Store) -> None:
        self._config, self._placement, self._store = config, placement, store

    @cached_property
    def _neutron(self) -> NeutronClient:
        return NeutronClient(self._config)

    def resolve(self, call: SelectCall) -> SelectCall:
        """Return the call with the aggregates that its networks require, in place of those networks."""
        spec = call.spec
        if spec.is_rebuild or not spec.requested_networks:
            return call
        destination, required = spec.requested_destination, []
        for network in dict.fromkeys(spec.requested_networks):
            if aggregates := [
                each for segment in self._segments(network) for each in self._aggregates(segment)
            ]:
                required.append(aggregates)
        if required:
            destination = destination or Destination()
            # Neutron makes its aggregates through Nova, so the sync has them. Other tools may not.
            uuids = sorted({each for aggregates in required for each in aggregates})
            unknown = set(uuids) - self._store.get_many("aggregates", uuids).keys()
            destination = replace(
                destination,
                aggregates=[*destination.aggregates, *map(",".join, required)],
                aggregate_nodes={each: self._nodes_in(each) for each in unknown},
            )
        return replace(call, spec=replace(spec, requested_destination=destination, requested_networks=[]))

    def _segments(self, request: NetworkRequest) -> list[str]:
        """Return the segments of which a host must reach one. A network that is not routed has none."""
        network = request.network_id
        if request.port_id:
            port = self._show("port", request.port_id)
            if addresses := port.get("fixed_ips"):
                # All of a port's addresses are on one segment.
                return _segments_of([self._show("subnet", addresses[0]["subnet_id"])])
            network = port["network_id"]
        if network in _NOT_NETWORKS:
            return []
        path = f"/v2.0/subnets?network_id={quote(str(network), safe='')}&fields=segment_id"
        return _segments_of(self._get(path, "subnets", f"the subnets of the network {network}"))

    def _show(self, kind: str, identifier: str) -> Any:
        return self._get(f"/v2.0/{kind}s/{quote(identifier, safe='')}", kind, f"the {kind} {identifier}")

    def _get(self, path: str, key: str, what: str) -> Any:
        answer = self._neutron.ask("GET", path)
        if answer.status != 200 or not isinstance(answer.body, dict) or key not in answer.body:
            raise _no_host(f"Neutron does not show {what} (status {answer.status}).")
        return answer.body[key]

    def _aggregates(self, segment: str) -> list[str]:
        """Neutron makes a provider of each segment, and puts it in an aggregate with the segment's hosts."""
        answer = self._placement.ask(
            "GET", f"/resource_providers/{quote(segment, safe='')}/aggregates", seconds=_READ_SECONDS
        )
        if answer.status != 200 or not answer.body["aggregates"]:
            raise _no_host(f"Placement has no aggregate for the network segment {segment}.")
        return sorted(answer.body["aggregates"])

    def _nodes_in(self, aggregate: str) -> list[str]:
        answer = self._placement.ask(
            "GET", f"/resource_providers?member_of={aggregate}", seconds=_READ_SECONDS
        )
        if answer.status != 200:
            raise _no_host(f"Placement does not list the aggregate {aggregate} (status {answer.status}).")
        return [each["root_provider_uuid"] for each in answer.body["resource_providers"]]


def _segments_of(subnets: list[dict[str, Any]]) -> list[str]:
    return sorted({each["segment_id"] for each in subnets if each.get("segment_id")})


def _no_host(reason: str) -> NoValidHost:
    return NoValidHost(f"No valid host was found. {reason}")
