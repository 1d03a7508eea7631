"""The real nova-compute, on a fake hypervisor that can be asked to fail."""

import os
import sys
import types
from pathlib import Path


def fails_now(instance, step):
    """True once across all computes, for a server whose metadata says fail=STEP."""
    if instance.metadata.get("fail") != step:
        return False
    try:
        Path(os.environ["NOVA_CLOUD_FOLDER"], f"failed-{instance.uuid}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def main():
    from nova.cmd import compute  # first, since it chooses Nova's threading mode

    # isort: split
    from nova import exception
    from nova.virt import fake

    class Driver(fake.FakeDriverWithoutFakeNodes):
        vcpus, memory_mb, local_gb = 32, 65536, 1000

        def get_host_ip_addr(self):
            return "127.0.0.1"

        def spawn(self, context, instance, *args, **kwargs):
            if fails_now(instance, "spawn"):
                raise exception.ComputeResourcesUnavailable(reason="asked to fail once")
            super().spawn(context, instance, *args, **kwargs)

        def check_can_live_migrate_destination(self, context, instance, *args, **kwargs):
            if fails_now(instance, "precheck"):
                raise exception.MigrationPreCheckError(reason="asked to fail once")
            return super().check_can_live_migrate_destination(context, instance, *args, **kwargs)

    module = types.ModuleType("nova.virt.failing")  # Nova loads drivers only from under nova.virt
    module.Driver = Driver
    sys.modules[module.__name__] = module
    compute.main()


if __name__ == "__main__":
    main()
