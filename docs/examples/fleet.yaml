# With no plugin, a small instance goes to the host with most free memory: a, then b, c and d.
aggregates:
  - {name: east, metadata: {availability_zone: east, rack: r1}, hosts: [a, b]}
  - {name: west, metadata: {availability_zone: west, rack: r2}, hosts: [c, d]}
  - {name: windows, metadata: {licence: windows}, hosts: [a, d]}
  - {name: draining, metadata: {draining: true}, hosts: [a]}

hosts:
  - host: a
    node: a.example.org
    inventory: {VCPU: 32, MEMORY_MB: 131072}
    metrics: {inlet.celsius: 38, power.watts: 250}
  - host: b
    node: b.example.org
    inventory: {VCPU: 32, MEMORY_MB: 98304}
    metrics: {inlet.celsius: 24, power.watts: 520, memory.available_mb: 20000}
  - host: c
    node: c.example.org
    inventory: {VCPU: 32, MEMORY_MB: 65536}
    metrics: {inlet.celsius: 22, power.watts: 300}
  - host: d
    node: d.example.org
    inventory: {VCPU: 32, MEMORY_MB: 32768}
    metrics: {power.watts: 410}
