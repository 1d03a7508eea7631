# No host in the example fleet has this much memory.
flavor: {name: x1.huge, vcpus: 32, memory_mb: 2097152, root_gb: 200}
availability_zone: az1
