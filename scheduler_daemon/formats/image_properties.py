"""Image properties as the image service holds them, to the names that Nova's objects use."""

from typing import Any

_OLD_NAMES = {
    "architecture": "hw_architecture",
    "hypervisor_type": "img_hv_type",
    "hypervisor_version_requires": "img_hv_requested_version",
    "vm_mode": "hw_vm_mode",
    "vmware_ostype": "os_distro",
}


def with_current_names(properties: Any) -> Any:
    """Anything but a mapping is passed through, for the type check to name."""
    if not isinstance(properties, dict):
        return {} if properties is None else properties
    renamed = {new: properties[old] for old, new in _OLD_NAMES.items() if old in properties}
    traits = []
    for key, value in properties.items():
        if key.startswith("trait:") and value == "required":
            traits.append(key.removeprefix("trait:"))
        elif key not in _OLD_NAMES:
            renamed[key] = value
    if traits and isinstance(listed := renamed.get("traits_required", []), list):
        renamed["traits_required"] = [*listed, *traits]
    return renamed
