# If no host has room, preemptible instances make way. The caller must stop those that the reply names.
flavor: {name: gpu.4, vcpus: 8, memory_mb: 65536, extra_specs: {"resources:VGPU": 4}}
availability_zone: az2
project_id: research
preempt: true
