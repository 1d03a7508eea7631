"""These options of Nova's bear on placement and cannot be honoured here, so start-up stops."""

from collections.abc import Collection, Iterator

from oslo_utils.strutils import bool_from_string

from scheduler_daemon.conf.config import Config

_PLACEMENT_KEYS = ("auth_url", "endpoint_override", "username")


def unsupported_for_scheduling(config: Config) -> Iterator[str]:
    if (entry := config.entry("DEFAULT", "servicegroup_driver")) and entry.value != "db":
        yield f"{entry}: only db is supported, since heartbeats cannot be read from memcached"
    for section, key in (
        ("filter_scheduler", "use_baremetal_filters"),
        ("DEFAULT", "scheduler_use_baremetal_filters"),
    ):
        if (entry := config.entry(section, key)) and bool_from_string(entry.value):
            yield f"{entry} is not supported; list those filters in enabled_filters"
    if not config.settings.in_nova_cloud:
        for entry in filter(None, (config.entry("placement", key) for key in _PLACEMENT_KEYS)):
            yield f"{entry} is set but auth_type is not, so no claim would be written to Placement"


def unsupported_on_a_host(config: Config, stated: Collection[str]) -> Iterator[str]:
    """Name the options that need a probe which the agent lacks.

    `stated` has the resource classes, traits and keys of the parts file that the operator gives in its place.
    """
    for section, key, harmless, substitute, where in _HOST_OPTIONS:
        if not (entry := config.entry(section, key)) or entry.value.lower() in (
            "[]",
            "false",
            *harmless,
        ):
            continue
        if not any(name.startswith(substitute) for name in stated):
            yield f"{entry}: the agent cannot probe this; give {where}, or remove the option"
    if (entry := config.entry("DEFAULT", "compute_driver")) and entry.value.startswith(_OTHER_DRIVERS):
        yield f"{entry}: the agent reports only the machine that it runs on"


_OTHER_DRIVERS = ("ironic", "vmwareapi", "zvm")
_PCI = ("pci_pools", "pci_pools in [agent] parts_file")
_VGPU = ("VGPU", "VGPU in [agent] resources or in a provider of [agent] parts_file")
_CELLS = ("numa", "the cells with their networks in [agent] parts_file")
_DISK = ("DISK_GB", "DISK_GB in [agent] resources")
_ENCRYPTION = ("MEM_ENCRYPTION_CONTEXT", "MEM_ENCRYPTION_CONTEXT in [agent] resources")
# Each has its section, its key, the values that change nothing, what may stand in for it, and where.
_HOST_OPTIONS: list[tuple[str, str, tuple[str, ...], str, str]] = [
    ("pci", "device_spec", (), *_PCI),
    ("pci", "passthrough_whitelist", (), *_PCI),
    ("DEFAULT", "pci_passthrough_whitelist", (), *_PCI),
    ("devices", "enabled_mdev_types", (), *_VGPU),
    ("devices", "enabled_vgpu_types", (), *_VGPU),
    ("neutron", "physnets", (), *_CELLS),
    ("neutron_tunnel", "numa_nodes", (), *_CELLS),
    ("libvirt", "images_type", ("default", "raw", "flat", "qcow2", "ploop"), *_DISK),
    ("workarounds", "reserve_disk_resource_for_image_cache", (), *_DISK),
    ("libvirt", "file_backed_memory", ("0",), "MEMORY_MB", "MEMORY_MB in [agent] resources"),
    ("libvirt", "pmem_namespaces", (), "CUSTOM_PMEM", "their classes in [agent] resources"),
    ("libvirt", "num_memory_encrypted_guests", ("0",), *_ENCRYPTION),
    ("libvirt", "num_intel_tdx_guests", ("0",), *_ENCRYPTION),
    ("libvirt", "swtpm_enabled", (), "COMPUTE_SECURITY_TPM", "the TPM's traits in [agent] traits"),
    (
        "compute",
        "provider_config_location",
        ("/etc/nova/provider_config/", "/etc/nova/provider_config"),
        "CUSTOM_",
        "its classes and traits in [agent] resources and traits",
    ),
]
