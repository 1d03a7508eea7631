flavor: {name: small, vcpus: 2, memory_mb: 4096}
image: {properties: {os_distro: windows}}
