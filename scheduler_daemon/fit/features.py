from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import os_resource_classes
import os_traits
from oslo_utils.strutils import bool_from_string

from scheduler_daemon.conf.settings import Scheduler
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.request import RequestSpec

_TPM_VERSIONS = {"1.2": "COMPUTE_SECURITY_TPM_1_2", "2.0": "COMPUTE_SECURITY_TPM_2_0"}
_TPM_MODELS = {"tpm-tis": "COMPUTE_SECURITY_TPM_TIS", "tpm-crb": "COMPUTE_SECURITY_TPM_CRB"}
_ADDRESS_MODES = {
    "passthrough": "COMPUTE_ADDRESS_SPACE_PASSTHROUGH",
    "emulate": "COMPUTE_ADDRESS_SPACE_EMULATED",
}
_ENCRYPTION_MODELS = {
    "amd-sev": "HW_CPU_X86_AMD_SEV",
    "amd-sev-es": "HW_CPU_X86_AMD_SEV_ES",
    "amd-sev-snp": "HW_CPU_X86_AMD_SEV_SNP",
    "intel-tdx": "HW_CPU_X86_INTEL_TDX",
}
_SECRET_SECURITIES = ("user", "host", "deployment")
_SOUND_MODELS = ("sb16", "es1370", "pcspk", "ac97", "ich6", "ich9", "usb", "virtio")
_THREAD_POLICIES = ("prefer", "isolate", "require")
_DEVICE_TRAIT_PREFIXES = {
    "hw_architecture": "HW_ARCH_",
    "hw_cdrom_bus": "COMPUTE_STORAGE_BUS_",
    "hw_disk_bus": "COMPUTE_STORAGE_BUS_",
    "hw_emulation_architecture": "COMPUTE_ARCH_",
    "hw_vif_model": "COMPUTE_NET_VIF_MODEL_",
    "hw_video_model": "COMPUTE_GRAPHICS_MODEL_",
    "hw_viommu_model": "COMPUTE_VIOMMU_",
}


class Features:
    """A feature such as `hw:tpm_model` is read from the flavor, and as `hw_tpm_model` from the image."""

    def __init__(self, spec: RequestSpec) -> None:
        self.spec = spec

    def both(self, key: str) -> tuple[str | None, str | None]:
        in_image = self.spec.image.properties.get(key.replace(":", "_"))
        return self.spec.flavor.extra_specs.get(key), None if in_image is None else str(in_image)

    def choice(self, key: str, allowed: Collection[str] | None = None) -> str | None:
        in_flavor, in_image = self.both(key)
        if in_flavor and in_image and in_flavor != in_image:
            raise _conflict(key)
        value = in_flavor or in_image
        if value and allowed is not None and value not in allowed:
            raise InvalidRequest(f"Invalid request: {key} must be one of {', '.join(allowed)}")
        return value or None

    def is_on(self, key: str) -> bool:
        given = {bool_from_string(value) for value in self.both(key) if value is not None}
        if len(given) > 1:
            raise _conflict(key)
        return True in given

    def resources(self) -> Counter[str]:
        found = pmem_resources(self.spec.flavor.extra_specs)
        if self.is_on("hw:mem_encryption"):
            found["MEM_ENCRYPTION_CONTEXT"] = 1
        return found

    def provider_traits(self) -> Iterator[str]:
        """Return the traits that count as the request's own, and so open an isolated aggregate."""
        if self.choice("os:secure_boot", ("required", "disabled", "optional")) == "required":
            yield "COMPUTE_SECURITY_UEFI_SECURE_BOOT"
        if version := self.choice("hw:tpm_version", _TPM_VERSIONS):
            model = self.choice("hw:tpm_model", _TPM_MODELS) or "tpm-tis"
            if model == "tpm-crb" and version != "2.0":
                raise InvalidRequest("Invalid request: hw:tpm_model tpm-crb needs hw:tpm_version 2.0")
            yield from (_TPM_VERSIONS[version], _TPM_MODELS[model])
        if mode := self.choice("hw:maxphysaddr_mode", _ADDRESS_MODES):
            yield _ADDRESS_MODES[mode]
        if (
            self.choice("hw:pci_numa_affinity_policy", ("required", "legacy", "preferred", "socket"))
            == "socket"
        ):
            yield "COMPUTE_SOCKET_PCI_NUMA_AFFINITY"
        if self._has_stateless_firmware():
            yield "COMPUTE_SECURITY_STATELESS_FIRMWARE"
        if self.is_on("hw:mem_encryption"):
            yield self._memory_encryption_trait()

    def host_traits(self, options: Scheduler) -> Iterator[str]:
        """Return the traits that Nova's pre-filters add."""
        specs, image = self.spec.flavor.extra_specs, self.spec.image
        if options.query_placement_for_image_type_support and image.disk_format and not self.spec.is_bfv:
            yield from _all_or_none([f"COMPUTE_IMAGE_TYPE_{image.disk_format}"])
        if options.image_metadata_prefilter:
            given = _DEVICE_TRAIT_PREFIXES.keys() & image.properties.keys()
            yield from _all_or_none(
                [f"{_DEVICE_TRAIT_PREFIXES[key]}{image.properties[key]}" for key in given]
            )
        if specs.get("accel:device_profile"):
            yield "COMPUTE_ACCELERATORS"
        if self.is_on("hw:virtio_packed_ring"):
            yield "COMPUTE_NET_VIRTIO_PACKED"
        if self.choice("hw:sound_model", _SOUND_MODELS) == "virtio":
            yield "COMPUTE_SOUND_MODEL_VIRTIO"
        if self.is_on("hw:ephemeral_encryption"):
            yield "COMPUTE_EPHEMERAL_ENCRYPTION"
            if form := self.choice("hw:ephemeral_encryption_format", ("plain", "luks", "luksv2")):
                yield f"COMPUTE_EPHEMERAL_ENCRYPTION_{form.upper()}"
        if (security := self._tpm_secret_security()) in _SECRET_SECURITIES:
            yield f"COMPUTE_SECURITY_TPM_SECRET_SECURITY_{security.upper()}"

    def thread_policy(self) -> str:
        if self.both("hw:cpu_thread_policy")[0] == "prefer":
            return "prefer"  # this one overrules the image's
        return self.choice("hw:cpu_thread_policy", _THREAD_POLICIES) or "prefer"

    def obstacle(self) -> str | None:
        if self._tpm_secret_security() not in ("", *_SECRET_SECURITIES):
            return "hw:tpm_secret_security must be user, host or deployment"
        return None

    def _tpm_secret_security(self) -> str:
        if not self.choice("hw:tpm_version"):
            return ""
        return self.spec.flavor.extra_specs.get("hw:tpm_secret_security") or "user"

    def _has_stateless_firmware(self) -> bool:
        properties = self.spec.image.properties
        return properties.get("hw_firmware_type") == "uefi" and bool_from_string(
            properties.get("hw_firmware_stateless")
        )

    def _memory_encryption_trait(self) -> str:
        if len({*self.both("hw:mem_encryption_model")} - {None}) > 1:  # here even an empty value counts
            raise _conflict("hw:mem_encryption_model")
        model = self.choice("hw:mem_encryption_model", _ENCRYPTION_MODELS) or "amd-sev"
        properties = self.spec.image.properties
        if properties.get("hw_firmware_type") != "uefi":
            raise InvalidRequest(
                "Invalid request: hw:mem_encryption needs the image's hw_firmware_type to be uefi"
            )
        if "q35" not in str(properties.get("hw_machine_type", "q35")):
            raise InvalidRequest(
                "Invalid request: hw:mem_encryption needs the image's hw_machine_type to be q35"
            )
        if model in ("amd-sev-snp", "intel-tdx") and not self._has_stateless_firmware():
            raise InvalidRequest(
                f"Invalid request: {model} needs the image's hw_firmware_stateless to be true"
            )
        if model == "intel-tdx" and properties.get("hw_video_model") != "none":
            raise InvalidRequest("Invalid request: intel-tdx needs the image's hw_video_model to be none")
        return _ENCRYPTION_MODELS[model]


def pmem_resources(extra_specs: Mapping[str, str]) -> Counter[str]:
    labels = (label.strip() for label in extra_specs.get("hw:pmem", "").split(","))
    return Counter(os_resource_classes.normalize_name(f"PMEM_NAMESPACE_{label}") for label in labels if label)


def _conflict(key: str) -> InvalidRequest:
    return InvalidRequest(
        f"Invalid request: the flavor's {key} and the image's {key.replace(':', '_')} disagree"
    )


def _all_or_none(names: list[str]) -> list[str]:
    """Like Nova, require nothing of an image that names a value with no standard trait."""
    traits = [name.replace("-", "_").upper() for name in names]
    return traits if all(hasattr(os_traits, trait) for trait in traits) else []
