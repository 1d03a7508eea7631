# Batch work that uses no quota, and may be evicted.
flavor: {name: gpu.8, vcpus: 16, memory_mb: 131072, extra_specs: {"resources:VGPU": 8}}
availability_zone: az2
project_id: batch
preemptible: true
count: 2
