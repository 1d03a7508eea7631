"""What a flavor and an image ask of a host."""

import pytest

from scheduler_daemon.conf.settings import Scheduler, Settings
from scheduler_daemon.fit.demand import demand_of
from scheduler_daemon.fit.operators import satisfies
from scheduler_daemon.model.errors import InvalidRequest
from tests.rules.deciding import call_of, decision_of

PLAIN = {"VCPU": 1, "MEMORY_MB": 1024, "DISK_GB": 10}
UEFI = {"hw_firmware_type": "uefi"}
NOTHING = {f"resources:{name}": "0" for name in PLAIN}


def demand(**request):
    options = Scheduler(query_placement_for_image_type_support=True, image_metadata_prefilter=True)
    return demand_of(call_of(**request).spec, Settings(scheduler=options))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"flavor": {"ephemeral_gb": 5, "swap": 1025}}, PLAIN | {"DISK_GB": 17}),
        ({"boot_from_volume": True}, {"VCPU": 1, "MEMORY_MB": 1024}),
        ({"specs": NOTHING | {"resources:CUSTOM_METAL": "1"}}, {"CUSTOM_METAL": 1}),
        ({"specs": {"resources:PCPU": "1"}}, {"PCPU": 1, "MEMORY_MB": 1024, "DISK_GB": 10}),
        ({"specs": {"hw:pmem": "4GB, 4GB"}}, PLAIN | {"CUSTOM_PMEM_NAMESPACE_4GB": 2}),
        ({"specs": {"hw:mem_encryption": "on"}, "properties": UEFI}, PLAIN | {"MEM_ENCRYPTION_CONTEXT": 1}),
    ],
)
def test_resources(given, expected):
    assert demand(**given).resources == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"properties": {"trait:CUSTOM_A": "required"}}, {"CUSTOM_A"}),
        ({"properties": {"os_secure_boot": "required"}}, {"COMPUTE_SECURITY_UEFI_SECURE_BOOT"}),
        (
            {"specs": {"hw:cpu_thread_policy": "require", "hw:cpu_policy": "dedicated"}},
            {"HW_CPU_HYPERTHREADING"},
        ),
        (
            {"specs": {"hw:tpm_version": "2.0"}},
            {f"COMPUTE_SECURITY_TPM_{end}" for end in ("2_0", "TIS", "SECRET_SECURITY_USER")},
        ),
        ({"image": {"disk_format": "raw"}}, {"COMPUTE_IMAGE_TYPE_RAW"}),
        ({"image": {"disk_format": "raw"}, "boot_from_volume": True}, set()),
        ({"properties": {"hw_disk_bus": "scsi"}}, {"COMPUTE_STORAGE_BUS_SCSI"}),
        ({"properties": {"hw_disk_bus": "scsi", "hw_vif_model": "odd"}}, set()),
    ],
)
def test_required_traits(given, expected):
    assert demand(**given).required_traits == expected


@pytest.mark.parametrize(
    ("specs", "cause"),
    [
        (NOTHING, "set every resource to 0"),
        ({"resources:CUSTOM_lower": "1"}, "lack CUSTOM_lower"),
        ({"resources:DISK_GB": "9" * 30}, "lack DISK_GB"),
        ({"hw:tpm_version": "2.0", "hw:tpm_secret_security": "odd"}, "must be user, host or deployment"),
    ],
)
def test_what_no_host_can_give_is_no_valid_host_and_not_an_error(specs, cause):
    host = {"traits": ["COMPUTE_SECURITY_TPM_2_0", "COMPUTE_SECURITY_TPM_TIS"]}
    assert cause in str(decision_of({"h": host}, {"specs": specs}).failure)


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"specs": {"hw:tpm_version": "1.2"}, "properties": {"hw_tpm_version": "2.0"}}, "disagree"),
        ({"specs": {"hw:tpm_version": "1.2", "hw:tpm_model": "tpm-crb"}}, "needs hw:tpm_version 2.0"),
        ({"specs": {"os:secure_boot": "yes"}}, "os:secure_boot must be one of"),
        ({"specs": {"hw:mem_encryption": "true"}}, "hw_firmware_type to be uefi"),
        ({"flavor": {"vcpus": 0, "memory_mb": 0, "root_gb": 0}}, "asks for no resources"),
    ],
)
def test_a_contradiction_is_invalid(given, problem):
    with pytest.raises(InvalidRequest, match=problem):
        demand(**given)


def test_a_numbered_group_takes_the_place_of_the_flavors_own_amount():
    asked = demand(specs={"resources1:VCPU": "2", "resources2:VGPU": "1", "group_policy": "none"})
    assert (asked.resources.keys(), asked.total) == ({"MEMORY_MB", "DISK_GB"}, PLAIN | {"VCPU": 2, "VGPU": 1})


@pytest.mark.parametrize(
    ("requirement", "good", "bad"),
    [
        ("4", "4", "4.0"),
        ("= 4", "5", "3"),
        ("== 4", "4.0", "5"),
        ("!= 4", "5", "four"),
        (">= 4", "10", "3"),
        ("<= 4", "4", "10"),
        ("s== a", "a", "A"),
        ("s!= a", "b", "a"),
        ("s< 4", "10", "4"),
        ("s<= 4", "4", "5"),
        ("s> 4", "5", "10"),
        ("s>= 4", "4", "10"),
        ("<in> avx", "avx2", "sse"),
        ("<all-in> aes avx", "avx aes", "avx"),
        ("<or> a <or> b", "b", "<or>"),
    ],
)
def test_operators(requirement, good, bad):
    assert satisfies(good, requirement)
    assert not satisfies(bad, requirement)
