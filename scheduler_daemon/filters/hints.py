import ipaddress

from scheduler_daemon.filters.base import StaticFilter
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.rules.request import Request, destinations_of


def _hinted(request: Request, hint: str) -> list[str]:
    return [uuid.lower() for uuid in request.spec.scheduler_hints.get(hint, ()) if uuid]


class SameHostFilter(StaticFilter):
    """Keep the hosts of the instances in the hint `same_host`. One that moves counts at its destination."""

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        uuids = _hinted(request, "same_host")
        return fleet.is_host(destinations_of(request, uuids)) if uuids else None

    def reason(self, host: HostState, request: Request) -> str:
        return "holds none of the instances in the hint same_host"

    def cause(self, request: Request) -> str:
        return "hold no same_host instance"


class DifferentHostFilter(StaticFilter):
    """Drop hosts that hold one of the instances in the hint `different_host`."""

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        uuids = _hinted(request, "different_host")
        return ~fleet.is_host(request.hosts_of(uuids)) if uuids else None

    def reason(self, host: HostState, request: Request) -> str:
        return "holds an instance in the hint different_host"

    def cause(self, request: Request) -> str:
        return "hold a different_host instance"


class SimpleCIDRAffinityFilter(StaticFilter):
    """Keep hosts in the network that the hints `build_near_host_ip` and `cidr` describe."""

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        if not request.get_scheduler_hint("build_near_host_ip"):
            return None
        network = self._network(request)

        def is_inside(address: str | None) -> bool:
            try:
                return ipaddress.ip_address(address or "") in network
            except ValueError:
                return False

        return table_of(fleet).addresses.map(network, is_inside)

    def _network(self, request: Request) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
        address = request.get_scheduler_hint("build_near_host_ip")
        size = str(request.get_scheduler_hint("cidr", "/24")).removeprefix("/")
        try:
            if ":" in size:  # ipaddress reads a netmask only for IPv4
                size = str(len(f"{int(ipaddress.IPv6Address(size)):0128b}".rstrip("0")))
            return ipaddress.ip_network(f"{address}/{size}", strict=False)
        except ValueError:
            raise InvalidRequest(
                "Invalid request: the hints build_near_host_ip and cidr must be like 192.0.2.1 and /24"
            ) from None

    def reason(self, host: HostState, request: Request) -> str:
        return f"its address, {host.host_ip}, is outside {self._network(request)}"

    def cause(self, request: Request) -> str:
        return "outside the hinted network"
