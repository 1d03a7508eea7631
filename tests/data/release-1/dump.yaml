format: 1
aggregates:
- name: az1
  uuid: 13770cfd-1143-53fe-8ffd-997aeb56de90
  metadata: {availability_zone: az1}
  hosts: [general-1, general-2, general-3, general-4, general-5, general-6, general-7, general-8, memory-1, memory-2,
    memory-3, gpu-1, gpu-2, legacy-1, legacy-2]
- name: az2
  uuid: e6e842ef-7faf-52b4-a23d-a46709470e39
  metadata: {availability_zone: az2}
  hosts: [general-9, general-10, general-11, general-12, general-13, general-14, general-15, general-16, memory-4,
    memory-5, memory-6, gpu-3, gpu-4, legacy-3, legacy-4]
- name: ceph
  uuid: bb73e435-8adf-5380-83d0-b97e4133823e
  metadata: {}
  hosts: [pinned-1, vgpu-1]
  providers:
  - name: ceph-ssd
    inventory:
      DISK_GB: {total: 20000}
- name: edge
  uuid: d7d85931-0adf-523c-ab0e-99a53bcb8e7d
  metadata: {availability_zone: edge}
  hosts: [edge-1, edge-2, edge-3, edge-4, edge-5, edge-6, edge-7, edge-8, edge-9, edge-10]
- name: fast-disks
  uuid: c7809dce-4d2a-59bb-9429-ab281e1638b4
  metadata: {ssd: 'true'}
  hosts: [memory-1, memory-2, memory-3, memory-4, memory-5, memory-6, gpu-1, gpu-2, gpu-3, gpu-4]
groups:
- uuid: 7f2912ae-8839-56d9-8964-72ce313e806f
  policy: anti-affinity
  rules: {}
hosts:
- host: edge-1
  node: edge-1
  uuid: 7c12786e-6749-5b32-905f-4ea2f0c94acd
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 400}
    MEMORY_MB: {total: 65536}
    VCPU: {total: 16}
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info: {arch: aarch64}
  supported_instances:
  - [aarch64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: edge-10
  node: edge-10
  uuid: 74bca10d-1633-5205-864c-9102fb3b349e
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 400}
    MEMORY_MB: {total: 65536}
    VCPU: {total: 16}
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info: {arch: aarch64}
  supported_instances:
  - [aarch64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: edge-2
  node: edge-2
  uuid: b5bd2786-df48-5f45-a058-2930375b50ac
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 400}
    MEMORY_MB: {total: 65536}
    VCPU: {total: 16}
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info: {arch: aarch64}
  supported_instances:
  - [aarch64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: edge-3
  node: edge-3
  uuid: 0aced924-51cf-540e-be28-f94c350c2afb
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 400}
    MEMORY_MB: {total: 65536}
    VCPU: {total: 16}
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info: {arch: aarch64}
  supported_instances:
  - [aarch64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: edge-4
  node: edge-4
  uuid: b107ae0a-815b-5e0b-9fae-4c44bac26bdc
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 400}
    MEMORY_MB: {total: 65536}
    VCPU: {total: 16}
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info: {arch: aarch64}
  supported_instances:
  - [aarch64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: edge-5
  node: edge-5
  uuid: feb9310c-8fdc-5cee-a25c-e3177e1164f6
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 400}
    MEMORY_MB: {total: 65536}
    VCPU: {total: 16}
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info: {arch: aarch64}
  supported_instances:
  - [aarch64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: edge-6
  node: edge-6
  uuid: 1d62b82d-f2d7-5e8c-922c-e4c5a33fd1cc
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 400}
    MEMORY_MB: {total: 65536}
    VCPU: {total: 16}
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info: {arch: aarch64}
  supported_instances:
  - [aarch64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: edge-7
  node: edge-7
  uuid: 96d33a7b-e3dd-5138-bf2c-d3e7971b021f
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 400}
    MEMORY_MB: {total: 65536}
    VCPU: {total: 16}
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info: {arch: aarch64}
  supported_instances:
  - [aarch64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: edge-8
  node: edge-8
  uuid: 19b59135-43f9-5361-948d-0b00ec5df150
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 400}
    MEMORY_MB: {total: 65536}
    VCPU: {total: 16}
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info: {arch: aarch64}
  supported_instances:
  - [aarch64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: edge-9
  node: edge-9
  uuid: 095decfb-c883-55ed-bce6-cb8948728301
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 400}
    MEMORY_MB: {total: 65536}
    VCPU: {total: 16}
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info: {arch: aarch64}
  supported_instances:
  - [aarch64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-1
  node: general-1
  uuid: 4ddf0254-649d-5d23-b73f-19478e8dcbec
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-10
  node: general-10
  uuid: d323ade5-8068-5222-ac65-0caae0f91cca
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-11
  node: general-11
  uuid: d252007b-1035-5739-ad73-a4db20fb4fd0
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-12
  node: general-12
  uuid: 738dd76e-4b93-5a0f-8a75-477919309135
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-13
  node: general-13
  uuid: c7f6dc01-c355-5998-b41c-493f9a5eefef
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-14
  node: general-14
  uuid: 87b19ccb-2aac-5581-a113-7c8da70c9ad2
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-15
  node: general-15
  uuid: b1160a63-7d38-548d-acb2-6ecf83c49463
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-16
  node: general-16
  uuid: 6be136af-b351-55ed-84dc-53fe5635f8ec
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-2
  node: general-2
  uuid: d771cff6-4494-5b9f-a2ae-cc856027563f
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-3
  node: general-3
  uuid: 71aa15b9-5e7d-53e7-a15b-ab7f39fe4cdc
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-4
  node: general-4
  uuid: 17117426-b7d8-5c2b-8aa4-33d2a35c5051
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-5
  node: general-5
  uuid: bc6ffd0f-1840-50ed-842b-a875f999b6c3
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-6
  node: general-6
  uuid: 297cb794-fdc0-50c8-9d39-5c0cf0da0af4
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-7
  node: general-7
  uuid: 63e35986-11fe-58e7-b31b-0382da656391
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-8
  node: general-8
  uuid: d1eb0c11-074f-5f51-a432-cde340f2b0b9
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: general-9
  node: general-9
  uuid: 3d0860d3-30c4-50b9-9e1c-78595f6c7855
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 3600}
    MEMORY_MB: {total: 262144, reserved: 4096}
    VCPU: {total: 64, allocation_ratio: 4.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: gpu-1
  node: gpu-1
  uuid: d6b85d05-5808-5cd8-ba13-3d15af13702a
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 1800}
    MEMORY_MB: {total: 393216, reserved: 8192}
    VCPU: {total: 48}
    VGPU: {total: 8}
  traits: [HW_CPU_X86_AVX2, CUSTOM_GPU]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: gpu-2
  node: gpu-2
  uuid: 42cb2995-1680-573d-9e96-a28ddb3fff69
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 1800}
    MEMORY_MB: {total: 393216, reserved: 8192}
    VCPU: {total: 48}
    VGPU: {total: 8}
  traits: [HW_CPU_X86_AVX2, CUSTOM_GPU]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: gpu-3
  node: gpu-3
  uuid: 608325c3-680b-5cbd-a2bf-1564b144c901
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 1800}
    MEMORY_MB: {total: 393216, reserved: 8192}
    VCPU: {total: 48}
    VGPU: {total: 8}
  traits: [HW_CPU_X86_AVX2, CUSTOM_GPU]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: gpu-4
  node: gpu-4
  uuid: 71ff5543-3d1e-5cc6-9f81-16c209fd8bc0
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 1800}
    MEMORY_MB: {total: 393216, reserved: 8192}
    VCPU: {total: 48}
    VGPU: {total: 8}
  traits: [HW_CPU_X86_AVX2, CUSTOM_GPU]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: legacy-1
  node: legacy-1
  uuid: de8c9e08-cf67-5cd9-b92e-18b0e33e640a
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 900}
    MEMORY_MB: {total: 131072, reserved: 4096}
    VCPU: {total: 24, allocation_ratio: 4.0}
  hypervisor_type: QEMU
  hypervisor_version: 6002000
  cpu_info:
    arch: x86_64
    features: [aes]
    vendor: Intel
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: legacy-2
  node: legacy-2
  uuid: f511d0dd-f892-5163-822e-0e70464159d2
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 900}
    MEMORY_MB: {total: 131072, reserved: 4096}
    VCPU: {total: 24, allocation_ratio: 4.0}
  hypervisor_type: QEMU
  hypervisor_version: 6002000
  cpu_info:
    arch: x86_64
    features: [aes]
    vendor: Intel
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances:
  - uuid: 7b0e5a1c-3f52-4d0a-9c64-1e2f8a7d5b30
    resources: {DISK_GB: 500, MEMORY_MB: 98304, VCPU: 16}
- host: legacy-3
  node: legacy-3
  uuid: 19ce0041-15ee-58f1-9fc3-3d335f9386a4
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 900}
    MEMORY_MB: {total: 131072, reserved: 4096}
    VCPU: {total: 24, allocation_ratio: 4.0}
  hypervisor_type: QEMU
  hypervisor_version: 6002000
  cpu_info:
    arch: x86_64
    features: [aes]
    vendor: Intel
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: true
  forced_down: false
  instances: []
- host: legacy-4
  node: legacy-4
  uuid: 33281347-96bc-520e-a468-a513a20e095f
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 900}
    MEMORY_MB: {total: 131072, reserved: 4096}
    VCPU: {total: 24, allocation_ratio: 4.0}
  hypervisor_type: QEMU
  hypervisor_version: 6002000
  cpu_info:
    arch: x86_64
    features: [aes]
    vendor: Intel
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: true
  instances: []
- host: memory-1
  node: memory-1
  uuid: 5296f01e-0f0d-5361-a77a-20ae8792c8e3
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 1800}
    MEMORY_MB: {total: 1048576, reserved: 8192}
    VCPU: {total: 96, allocation_ratio: 2.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances:
  - uuid: afebde7e-c215-5e24-83bc-699decc0ebbd
    resources: {MEMORY_MB: 1024, VCPU: 2}
    group: 7f2912ae-8839-56d9-8964-72ce313e806f
    flavor: test
    pending: true
- host: memory-2
  node: memory-2
  uuid: 426ca49b-48b1-5699-bd70-8d7c8e461186
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 1800}
    MEMORY_MB: {total: 1048576, reserved: 8192}
    VCPU: {total: 96, allocation_ratio: 2.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: memory-3
  node: memory-3
  uuid: 7c84be32-36d4-5e14-b92e-f66d8a68bf0c
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 1800}
    MEMORY_MB: {total: 1048576, reserved: 8192}
    VCPU: {total: 96, allocation_ratio: 2.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: memory-4
  node: memory-4
  uuid: 68f17fa5-0f33-5bf9-b296-11845b155e09
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 1800}
    MEMORY_MB: {total: 1048576, reserved: 8192}
    VCPU: {total: 96, allocation_ratio: 2.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: memory-5
  node: memory-5
  uuid: caee4e08-549b-5706-8c9b-9cbd7f27f7b9
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 1800}
    MEMORY_MB: {total: 1048576, reserved: 8192}
    VCPU: {total: 96, allocation_ratio: 2.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: memory-6
  node: memory-6
  uuid: e63d5263-c4b6-5c0a-967b-ad455bdb44f0
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 1800}
    MEMORY_MB: {total: 1048576, reserved: 8192}
    VCPU: {total: 96, allocation_ratio: 2.0}
  traits: [HW_CPU_X86_AVX2]
  hypervisor_type: QEMU
  hypervisor_version: 8002000
  cpu_info:
    arch: x86_64
    features: [aes, avx2]
    vendor: AMD
  supported_instances:
  - [x86_64, kvm, hvm]
  disabled: false
  forced_down: false
  instances: []
- host: pinned-1
  node: pinned-1
  uuid: fb0e3749-fdac-5583-a82c-841885eade05
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    MEMORY_MB: {total: 131072}
    PCPU: {total: 12}
    VCPU: {total: 4, allocation_ratio: 4.0}
  traits: [HW_CPU_HYPERTHREADING]
  numa:
  - id: 0
    memory_mb: 65536
    shared_cpus: 0-1
    dedicated_cpus: 2-7
    siblings: [0-1, 2-3, 4-5, 6-7]
    huge_pages: {'1048576': 32}
    physnets: [storage]
  - id: 1
    memory_mb: 65536
    shared_cpus: 8-9
    dedicated_cpus: 10-15
    siblings: [8-9, 10-11, 12-13, 14-15]
    huge_pages: {'1048576': 32}
  pci_pools:
  - {vendor_id: 10de, product_id: 20b5, count: 2, dev_type: type-PF, numa_node: 1}
  disabled: false
  forced_down: false
  instances:
  - uuid: 09ab98ea-9668-4907-bcca-ee13cb70dc37
    resources: {DISK_GB: 40, MEMORY_MB: 8192, PCPU: 2}
    numa:
    - {cell: 1, memory_mb: 8192, pinned_cpus: 10-11, page_size: 1048576}
    pci_devices:
    - {vendor_id: 10de, product_id: 20b5}
    allocations:
      ceph-ssd: {DISK_GB: 40}
  - uuid: 792e27b4-e0d1-554a-974f-9a5f3b769dd5
    resources: {MEMORY_MB: 1024, PCPU: 2}
    flavor: test
    numa:
    - {cell: 0, memory_mb: 1024, pinned_cpus: 2-3}
    pending: true
- host: reported-1
  node: reported-1
  uuid: 08a0f43a-c86f-501a-a2b7-6fe1ae59c1e3
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 100}
    MEMORY_MB: {total: 8192}
    VCPU: {total: 8}
  disabled: false
  forced_down: false
  agent: true
  instances:
  - uuid: 4b962278-c10e-54d1-bbd5-16b17e49064b
    resources: {MEMORY_MB: 1024, VCPU: 2}
    group: 7f2912ae-8839-56d9-8964-72ce313e806f
- host: reported-2
  node: reported-2
  uuid: 02f241d8-6879-541b-83f3-32735820b684
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    DISK_GB: {total: 100}
    MEMORY_MB: {total: 8192}
    VCPU: {total: 8}
  disabled: true
  forced_down: false
  disabled_reason: fans
  agent: true
  instances: []
- host: vgpu-1
  node: vgpu-1
  uuid: 6afa996a-8259-5054-8a5d-cbe65d98ebf7
  cell: 00000000-0000-4000-8000-000000000001
  inventory:
    MEMORY_MB: {total: 262144}
    VCPU: {total: 64}
  providers:
  - name: gpu0
    inventory:
      VGPU: {total: 7}
    traits: [CUSTOM_A100]
  - name: gpu1
    inventory:
      VGPU: {total: 7}
    traits: [CUSTOM_A100]
  disabled: false
  forced_down: false
  instances: []
