"""Every option of Nova's that bears on capacity or placement, current or deprecated, by its fate."""

# Nova's own sections for its scheduler are honoured whole, apart from the refusals below.
SCHEDULER_SECTIONS = ("scheduler", "filter_scheduler", "metrics")

HONOURED = {
    "DEFAULT": """default_availability_zone default_schedule_zone service_down_time report_interval host my_ip
        reserved_host_cpus reserved_host_memory_mb reserved_host_disk_mb reserved_huge_pages vcpu_pin_set
        cpu_allocation_ratio ram_allocation_ratio disk_allocation_ratio initial_cpu_allocation_ratio
        initial_ram_allocation_ratio initial_disk_allocation_ratio enable_new_services instances_path
        state_path pci_alias force_raw_images""",
    "compute": """cpu_shared_set cpu_dedicated_set image_type_exclude_list
        packing_host_numa_cells_allocation_strategy""",
    "libvirt": "cpu_power_management cpu_mode cpu_models cpu_model_extra_flags",
    "pci": "alias",
    "placement": "auth_type auth_section",
    "workarounds": "disable_fallback_pcpu_query",
}

REFUSED_BY_THE_DAEMON = [
    ("DEFAULT", "servicegroup_driver", "mc"),
    ("DEFAULT", "scheduler_use_baremetal_filters", "true"),
    ("filter_scheduler", "use_baremetal_filters", "true"),
    ("scheduler", "query_placement_for_routed_network_aggregates", "true"),
    ("placement", "auth_section", "no_such_section"),
    ("placement", "auth_url", "http://127.0.0.1:1/"),
]

# With the options of the agent's that stand in for each, if any can.
PCI = {"parts": "pci_pools: [{vendor_id: 10de, product_id: 20b5, count: 1}]"}
CELLS = {"parts": "numa: [{id: 0, memory_mb: 1024, physnets: [edge]}]"}
REFUSED_BY_THE_AGENT = [
    ("DEFAULT", "compute_driver", "ironic.IronicDriver", None),
    ("DEFAULT", "pci_passthrough_whitelist", '{"vendor_id": "10de"}', PCI),
    ("compute", "provider_config_location", "/etc/providers", {"agent": {"traits": "CUSTOM_A"}}),
    ("devices", "enabled_mdev_types", "nvidia-35", {"agent": {"resources": "VGPU=1"}}),
    ("devices", "enabled_vgpu_types", "nvidia-35", {"agent": {"resources": "VGPU=1"}}),
    ("libvirt", "file_backed_memory", "4096", {"agent": {"resources": "MEMORY_MB=4096"}}),
    ("libvirt", "images_type", "rbd", {"agent": {"resources": "DISK_GB=0"}}),
    ("libvirt", "num_intel_tdx_guests", "4", {"agent": {"resources": "MEM_ENCRYPTION_CONTEXT=4"}}),
    ("libvirt", "num_memory_encrypted_guests", "4", {"agent": {"resources": "MEM_ENCRYPTION_CONTEXT=4"}}),
    ("libvirt", "pmem_namespaces", "4GB:ns0", {"agent": {"resources": "CUSTOM_PMEM_NAMESPACE_4GB=1"}}),
    ("libvirt", "swtpm_enabled", "true", {"agent": {"traits": "COMPUTE_SECURITY_TPM_2_0"}}),
    ("neutron", "physnets", "edge", CELLS),
    ("neutron_tunnel", "numa_nodes", "0", CELLS),
    ("pci", "device_spec", '{"vendor_id": "10de"}', PCI),
    ("pci", "passthrough_whitelist", '{"vendor_id": "10de"}', PCI),
    ("workarounds", "reserve_disk_resource_for_image_cache", "true", {"agent": {"resources": "DISK_GB=9"}}),
]

# Nova's scheduling code reads these too. They shape the request before it is sent, act after the reply, or
# say how Nova's services reach each other.
NOT_FOR_A_SCHEDULER = {
    "DEFAULT": """allow_resize_to_same_host default_ephemeral_format internal_service_availability_zone
        long_rpc_timeout max_local_block_devices migrate_max_retries""",
    "api_database": "connection",
    "cinder": "cross_az_attach",
    "compute": "resource_provider_association_refresh sharing_providers_max_uuids_per_request",
    "ephemeral_storage_encryption": "cipher enabled key_size",
    "glance": "default_trusted_certificate_ids enable_certificate_validation verify_glance_signatures",
    "libvirt": "hw_machine_type",
    "pci": "report_in_placement",
    "quota": "count_usage_from_placement recheck_quota",
    "upgrade_levels": "conductor scheduler",
    "workarounds": "enable_numa_live_migration skip_hypervisor_version_check_on_lm",
}
