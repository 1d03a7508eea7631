flavor: {name: small, vcpus: 2, memory_mb: 4096}
destination: {host: a}
