flavor: {name: m1.tiny, vcpus: 1, memory_mb: 512, root_gb: 1}
instance_uuids: [00000000-0000-4000-8000-000000000001]
