"""These are the traits of Nova's libvirt driver that a read-only connection can establish."""

import re
from collections.abc import Iterator

import os_traits
from oslo_utils.strutils import bool_from_string

from scheduler_daemon.agent.hypervisor_state import HypervisorState
from scheduler_daemon.conf.config import Config

_ALWAYS = (
    *(f"COMPUTE_IMAGE_TYPE_{name}" for name in ("AKI", "AMI", "ARI", "ISO", "RAW")),
    *(f"COMPUTE_NET_VIF_MODEL_{name}" for name in ("E1000", "E1000E", "NE2K_PCI", "PCNET", "RTL8139")),
    *(f"COMPUTE_NET_VIF_MODEL_{name}" for name in ("SPAPR_VLAN", "VIRTIO", "VMXNET3")),
    "COMPUTE_NET_VIRTIO_PACKED",
    "COMPUTE_SOCKET_PCI_NUMA_AFFINITY",
)
# Other features are spelt as their traits are, but for case and punctuation.
_X86_NAMES = {
    "aes": ["AESNI"],
    "bmi1": ["BMI"],
    "fma": ["FMA3"],
    "gfni": ["AVX512GFNI"],
    "pclmuldq": ["CLMUL"],
    "sha-ni": ["SHA"],
    "svm": ["SVM", "AMD_SVM"],
    "vaes": ["AVX512VAES"],
    "vmx": ["VMX", "INTEL_VMX"],
    "vpclmulqdq": ["AVX512VPCLMULQDQ"],
}


def hypervisor_traits(config: Config, state: HypervisorState) -> list[str]:
    info = state.capabilities.cpu_info
    arch = info.get("arch", "")
    traits = {*_ALWAYS, f"HW_ARCH_{arch.upper()}"}
    traits |= {f"COMPUTE_ARCH_{each[0].upper()}" for each in state.capabilities.supported_instances}
    if _takes_qcow2(config):
        traits.add("COMPUTE_IMAGE_TYPE_QCOW2")
    if "maxphysaddr" in info:  # a libvirt that reports the size can also set it
        traits |= {"COMPUTE_ADDRESS_SPACE_EMULATED", "COMPUTE_ADDRESS_SPACE_PASSTHROUGH"}
    if arch in ("x86_64", "i686"):
        traits.update(trait for each in _guest_features(config, state) for trait in x86_traits(each))
    return sorted(trait for trait in traits if hasattr(os_traits, trait))


def x86_traits(feature: str) -> Iterator[str]:
    for name in _X86_NAMES.get(feature, [re.sub("[-.]", "", feature).upper()]):
        yield f"HW_CPU_X86_{name}"


def guest_cpu_models(config: Config) -> list[str]:
    """Return the CPU models that guests get, if they do not get the host's."""
    if (mode := _cpu_mode(config)) == "custom":
        return _listed(config, "cpu_models") or _listed(config, "cpu_model")
    return ["qemu64"] if mode == "none" else []


def _guest_features(config: Config, state: HypervisorState) -> set[str]:
    features = host = set(state.capabilities.cpu_info.get("features", ()))
    flags = [flag.lower() for flag in _listed(config, "cpu_model_extra_flags")]
    if _cpu_mode(config) in ("custom", "none"):
        added = (flag.removeprefix("+") for flag in flags if _cpu_mode(config) == "custom")
        features = host & {*state.model_features, *added}
    return features - {flag[1:] for flag in flags if flag.startswith("-")}


def _cpu_mode(config: Config) -> str:
    return entry.value if (entry := config.entry("libvirt", "cpu_mode")) else ""


def _takes_qcow2(config: Config) -> bool:
    """These back ends hold only raw images, so they take others only if those are converted."""
    backend, converts = config.entry("libvirt", "images_type"), config.entry("DEFAULT", "force_raw_images")
    return not (backend and backend.value in ("rbd", "lvm") and converts) or bool_from_string(converts.value)


def _listed(config: Config, key: str) -> list[str]:
    entry = config.entry("libvirt", key)
    return re.findall(r"[^\s,]+", entry.value) if entry else []
