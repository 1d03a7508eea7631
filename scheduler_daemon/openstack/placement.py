from scheduler_daemon.conf.config import Config
from scheduler_daemon.openstack.service_client import ServiceClient

VERSION = "1.36"


class PlacementClient(ServiceClient):
    section, service_type = "placement", "placement"
    headers = (("OpenStack-API-Version", f"placement {VERSION}"),)

    def __init__(self, config: Config) -> None:
        # Nova sets no limit of its own, so a call may take as long as the conductor waits.
        entry = config.entry("DEFAULT", "long_rpc_timeout")
        self.default_seconds = (
            int(entry.value) if entry and entry.value.isdecimal() and int(entry.value) else 1800
        )
        super().__init__(config)

    def ping(self, seconds: float) -> None:
        self.ask("GET", "/resource_classes/VCPU", seconds=seconds)
