flavor: {name: small, vcpus: 2, memory_mb: 4096}
hints: {rack: r2}
