flavor: {name: m1.medium, vcpus: 2, memory_mb: 4096, root_gb: 40}
image:
  properties: {hw_architecture: aarch64}
