# yaml-language-server: $schema=../../docs/schemas/fleet-file.json
# Two racks with three hosts of eight GPUs each, and four hosts with none.
aggregates:
  - {name: rack-1, metadata: {rack: r1}, hosts: [gpu-1, gpu-2, gpu-3, cpu-1, cpu-2]}
  - {name: rack-2, metadata: {rack: r2}, hosts: [gpu-4, gpu-5, gpu-6, cpu-3, cpu-4]}

hosts:
  - host: "gpu-{n}"
    count: 6
    inventory: {VCPU: 128, MEMORY_MB: 1048576, DISK_GB: 4000, VGPU: 8}
  - host: "cpu-{n}"
    count: 4
    inventory: {VCPU: 64, MEMORY_MB: 262144, DISK_GB: 2000}
