# yaml-language-server: $schema=../../docs/schemas/fleet-file.json
# Forty hosts of five models in three zones. docs/files.md describes every key.
aggregates:
  - name: az1
    metadata: {availability_zone: az1}
    hosts: [general-1, general-2, general-3, general-4, general-5, general-6, general-7, general-8,
            memory-1, memory-2, memory-3, gpu-1, gpu-2, legacy-1, legacy-2]
  - name: az2
    metadata: {availability_zone: az2}
    hosts: [general-9, general-10, general-11, general-12, general-13, general-14, general-15, general-16,
            memory-4, memory-5, memory-6, gpu-3, gpu-4, legacy-3, legacy-4]
  - name: edge
    metadata: {availability_zone: edge}
    hosts: [edge-1, edge-2, edge-3, edge-4, edge-5, edge-6, edge-7, edge-8, edge-9, edge-10]
  - name: fast-disks
    metadata: {ssd: true}
    hosts: [memory-1, memory-2, memory-3, memory-4, memory-5, memory-6, gpu-1, gpu-2, gpu-3, gpu-4]

hosts:
  - &x86
    host: "general-{n}"
    count: 16
    inventory:
      VCPU: {total: 64, allocation_ratio: 4.0}
      MEMORY_MB: {total: 262144, reserved: 4096}
      DISK_GB: 3600
    traits: [HW_CPU_X86_AVX2]
    hypervisor_type: QEMU
    hypervisor_version: 8002000
    cpu_info: {arch: x86_64, vendor: AMD, features: [aes, avx2]}
    supported_instances: [[x86_64, kvm, hvm]]

  - <<: *x86
    host: "memory-{n}"
    count: 6
    inventory:
      VCPU: {total: 96, allocation_ratio: 2.0}
      MEMORY_MB: {total: 1048576, reserved: 8192}
      DISK_GB: 1800

  - <<: *x86
    host: "gpu-{n}"
    count: 4
    inventory:
      VCPU: 48
      MEMORY_MB: {total: 393216, reserved: 8192}
      DISK_GB: 1800
      VGPU: 8
    traits: [HW_CPU_X86_AVX2, CUSTOM_GPU]

  - host: "edge-{n}"
    count: 10
    inventory: {VCPU: 16, MEMORY_MB: 65536, DISK_GB: 400}
    hypervisor_type: QEMU
    hypervisor_version: 8002000
    cpu_info: {arch: aarch64}
    supported_instances: [[aarch64, kvm, hvm]]

  - &legacy
    host: legacy-1
    inventory:
      VCPU: {total: 24, allocation_ratio: 4.0}
      MEMORY_MB: {total: 131072, reserved: 4096}
      DISK_GB: 900
    hypervisor_type: QEMU
    hypervisor_version: 6002000
    cpu_info: {arch: x86_64, vendor: Intel, features: [aes]}
    supported_instances: [[x86_64, kvm, hvm]]
  - <<: *legacy
    host: legacy-2
    instances:
      - uuid: 7b0e5a1c-3f52-4d0a-9c64-1e2f8a7d5b30
        resources: {VCPU: 16, MEMORY_MB: 98304, DISK_GB: 500}
  - {<<: *legacy, host: legacy-3, disabled: true}
  - {<<: *legacy, host: legacy-4, forced_down: true}
