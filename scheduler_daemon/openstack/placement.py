from scheduler_daemon.openstack.service_client import ServiceClient

VERSION = "1.36"


class PlacementClient(ServiceClient):
    section, service_type = "placement", "placement"
    headers = (("OpenStack-API-Version", f"placement {VERSION}"),)
    # Nova sets no limit of its own, so a call may take as long as the conductor waits (long_rpc_timeout).
    default_seconds = 1800.0

    def ping(self, seconds: float) -> None:
        self.ask("GET", "/resource_classes/VCPU", seconds=seconds)
