# Hosts with NUMA cells, PCI devices and virtual GPUs, whose disks are in one shared pool.
aggregates:
  - name: ceph
    hosts: [pinned-1, vgpu-1]
    providers:
      - {name: ceph-ssd, inventory: {DISK_GB: 20000}}

hosts:
  - host: pinned-1
    inventory: {VCPU: {total: 4, allocation_ratio: 4.0}, PCPU: 12, MEMORY_MB: 131072}
    traits: [HW_CPU_HYPERTHREADING]
    numa:
      - id: 0
        memory_mb: 65536
        shared_cpus: "0-1"
        dedicated_cpus: "2-7"
        siblings: ["0-1", "2-3", "4-5", "6-7"]
        huge_pages: {1048576: 32}
        physnets: [storage]
      - id: 1
        memory_mb: 65536
        shared_cpus: "8-9"
        dedicated_cpus: "10-15"
        siblings: ["8-9", "10-11", "12-13", "14-15"]
        huge_pages: {1048576: 32}
    pci_pools:
      - {vendor_id: "10de", product_id: "20b5", dev_type: type-PF, numa_node: 1, count: 2}
    instances:
      - uuid: 09ab98ea-9668-4907-bcca-ee13cb70dc37
        resources: {PCPU: 2, MEMORY_MB: 8192, DISK_GB: 40}
        numa: [{cell: 1, memory_mb: 8192, pinned_cpus: "10-11", page_size: 1048576}]
        pci_devices: [{vendor_id: "10de", product_id: "20b5"}]
        allocations: {ceph-ssd: {DISK_GB: 40}}

  - host: vgpu-1
    inventory: {VCPU: 64, MEMORY_MB: 262144}
    providers:
      - {name: gpu0, inventory: {VGPU: 7}, traits: [CUSTOM_A100]}
      - {name: gpu1, inventory: {VGPU: 7}, traits: [CUSTOM_A100]}
