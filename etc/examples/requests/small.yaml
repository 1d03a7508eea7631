flavor: {name: m1.small, vcpus: 1, memory_mb: 1024, root_gb: 1}
