from dataclasses import dataclass

from scheduler_daemon.agent.domain_xml import Domain
from scheduler_daemon.agent.host_xml import Capabilities


@dataclass(frozen=True)
class HypervisorState:
    capabilities: Capabilities
    memory_mb: int
    hypervisor_type: str
    hypervisor_version: int
    domains: dict[str, Domain]  # by UUID
    unreadable: dict[str, Domain | None]  # with their bare sizes, where libvirt gives that much
    problems: list[str]
    model_features: frozenset[str]  # of the CPU models that the config gives to guests
