# Three servers that must not share a host.
flavor: {name: m1.large, vcpus: 4, memory_mb: 8192, root_gb: 80}
count: 3
group: {uuid: 5c1d7a3e-7c1b-4f6e-9a55-0d2b8c4e1f90, policy: anti-affinity}
