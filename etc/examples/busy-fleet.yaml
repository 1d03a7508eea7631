# Four made-up hosts with running instances, for trying `schedctl plan`.
groups:
  - {uuid: 00000000-0000-4000-8000-0000000000aa, policy: anti-affinity}

aggregates:
  - {name: rack-a, metadata: {rack: a}, hosts: [compute-1, compute-2]}
  - {name: rack-b, metadata: {rack: b}, hosts: [compute-3, compute-4]}

hosts:
  - host: compute-1
    inventory: {VCPU: 32, MEMORY_MB: 65536}
    instances:
      - uuid: 00000000-0000-4000-8000-000000000011
        resources: {VCPU: 16, MEMORY_MB: 49152}
        request: {project_id: analytics}
      - uuid: 00000000-0000-4000-8000-000000000012
        resources: {VCPU: 4, MEMORY_MB: 8192}
        group: 00000000-0000-4000-8000-0000000000aa
        request: {project_id: web}
  - host: compute-2
    inventory: {VCPU: 32, MEMORY_MB: 65536}
    instances:
      - uuid: 00000000-0000-4000-8000-000000000021
        resources: {VCPU: 4, MEMORY_MB: 8192}
        group: 00000000-0000-4000-8000-0000000000aa
        request: {project_id: web}
      - uuid: 00000000-0000-4000-8000-000000000022
        resources: {VCPU: 8, MEMORY_MB: 16384}
        request: {project_id: web}
  - host: compute-3
    inventory: {VCPU: 32, MEMORY_MB: 65536}
    instances:
      - uuid: 00000000-0000-4000-8000-000000000031
        resources: {VCPU: 8, MEMORY_MB: 32768}
        request: {project_id: analytics}
  - host: compute-4
    inventory: {VCPU: 32, MEMORY_MB: 65536}
    instances:
      - uuid: 00000000-0000-4000-8000-000000000041
        resources: {VCPU: 8, MEMORY_MB: 24576}
        request: {project_id: analytics}
