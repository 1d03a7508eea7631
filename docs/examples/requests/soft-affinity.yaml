flavor: {name: small, vcpus: 2, memory_mb: 4096}
count: 3
group: {policy: soft-affinity}
