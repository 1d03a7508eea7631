flavor: {name: small, vcpus: 2, memory_mb: 4096}
count: 4
group: {policy: anti-affinity}
