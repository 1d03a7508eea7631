from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from oslo_utils.strutils import bool_from_string

_OLD_NAMES = {
    "architecture": "hw_architecture",
    "hypervisor_type": "img_hv_type",
    "hypervisor_version_requires": "img_hv_requested_version",
    "vmware_disktype": "hw_disk_type",
    "vmware_image_version": "img_version",
    "vmware_linked_clone": "img_linked_clone",
    "vmware_ostype": "os_distro",
    "xenapi_device_id": "hw_device_id",
    "xenapi_image_compression_level": "img_compression_level",
    "xenapi_skip_agent_inject_files_at_boot": "os_skip_agent_inject_files_at_boot",
    "xenapi_skip_agent_inject_ssh": "os_skip_agent_inject_ssh",
    "xenapi_use_agent": "img_use_agent",
    **{name: f"hw_{name}" for name in ("auto_disk_config", "ipxe_boot", "vm_mode")},
    **{name: f"img_{name}" for name in ("bdm_v2", "bittorrent", "block_device_mapping", "cache_in_nova")},
    **{name: f"img_{name}" for name in ("mappings", "owner_id", "root_device_name")},
}
_ARCHITECTURES = {"amd64": "x86_64", **dict.fromkeys(["i386", "i486", "i586", "x86_32", "x86_32p"], "i686")}
# The values of these properties are in lower case, and some have other spellings.
_WORDS: dict[str, dict[str, str]] = {
    "hw_architecture": _ARCHITECTURES,
    "hw_emulation_architecture": _ARCHITECTURES,
    "hw_scsi_model": {"lsilogicsas": "lsisas1068", "paravirtual": "vmpvscsi"},
    "hw_vif_model": {
        **{f"virtual{name}": name for name in ("e1000", "e1000e", "vmxnet", "vmxnet3")},
        "virtualpcnet32": "pcnet",
        "virtualsriovethernetcard": "sriov",
    },
    "hw_vm_mode": {"pv": "xen", "hv": "hvm", "baremetal": "hvm"},
    "img_hv_type": {"xapi": "xen"},
    **{name: {} for name in ("os_type", "hw_firmware_type", "hw_disk_bus", "hw_cdrom_bus", "hw_video_model")},
}
_FLAGS = {
    *(
        f"hw_{name}"
        for name in ("boot_menu", "ephemeral_encryption", "firmware_stateless", "ipxe_boot", "pmu")
    ),
    *(f"hw_{name}" for name in ("locked_memory", "mem_encryption", "qemu_guest_agent", "time_hpet")),
    *(f"hw_{name}" for name in ("vif_multiqueue_enabled", "virtio_packed_ring")),
    *(f"img_{name}" for name in ("bdm_v2", "bittorrent", "cache_in_nova", "hide_hypervisor_id")),
    *("img_linked_clone", "img_use_agent", "os_require_quiesce"),
    *("os_skip_agent_inject_files_at_boot", "os_skip_agent_inject_ssh"),
}
_NUMBERS = {
    *(f"hw_cpu_{most}{name}" for most in ("", "max_") for name in ("sockets", "cores", "threads")),
    *(f"hw_{name}" for name in ("device_id", "maxphysaddr_bits", "numa_nodes", "redirected_usb_ports")),
    *("hw_serial_port_count", "hw_video_ram", "img_compression_level", "img_version"),
}


def canonical_properties(properties: Mapping[str, Any]) -> dict[str, Any]:
    """Return the properties under today's names. A bad value is left for its rule to refuse."""
    renamed = {_OLD_NAMES[key]: value for key, value in properties.items() if key in _OLD_NAMES}
    if adapter := properties.get("vmware_adaptertype"):
        renamed |= (
            {"hw_disk_bus": "ide"} if adapter == "ide" else {"hw_disk_bus": "scsi", "hw_scsi_model": adapter}
        )
    traits = []
    for key, value in properties.items():
        if key.startswith("trait:") and value == "required":
            traits.append(key.removeprefix("trait:"))
        elif key not in _OLD_NAMES and key != "vmware_adaptertype":
            renamed[key] = value
    if traits and isinstance(listed := renamed.get("traits_required") or [], list):
        renamed["traits_required"] = [*listed, *traits]
    return {key: canonical_value(key, value) for key, value in renamed.items()}


def canonical_value(key: str, value: Any) -> Any:
    with suppress(ValueError):
        if key in _WORDS and isinstance(value, str):
            return _WORDS[key].get(value.lower(), value.lower())
        if key in _FLAGS and isinstance(value, str | int):
            return bool_from_string(value, strict=True)
        if key in _NUMBERS and isinstance(value, str) and len(value) < 19:
            return int(value)
    return value
