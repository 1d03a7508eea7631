# Any resource class or trait can be asked for in the extra specs.
flavor:
  name: g1.large
  vcpus: 8
  memory_mb: 32768
  root_gb: 100
  extra_specs:
    resources:VGPU: 2
    trait:CUSTOM_GPU: required
availability_zone: az2
