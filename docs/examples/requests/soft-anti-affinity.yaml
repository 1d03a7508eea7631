flavor: {name: small, vcpus: 2, memory_mb: 4096}
count: 5
group: {policy: soft-anti-affinity}
