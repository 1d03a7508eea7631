flavor: {name: small, vcpus: 2, memory_mb: 4096}
count: 8
group: {policy: anti-affinity, rules: {max_server_per_host: 2}}
