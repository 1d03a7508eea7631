"""A sample of Nova's own functional tests. `tools/check -e nova-suite` runs them all."""

import subprocess
import sys

import pytest

from tests.builders import ROOT

SAMPLE = [
    "test_routed_networks",
    "test_server_group.ServerGroupAffinityConfTest",
    "test_cold_migrate",
    "libvirt.test_pci_in_placement.RCAndTraitBasedPCIAliasTests",
    "libvirt.test_numa_servers.NUMAServersTest.test_create_server_with_isolate_thread_policy_old_configuration",
]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_novas_functional_tests_pass_with_our_scheduler():
    command = [sys.executable, "-m", "tools.nova_suite", "--jobs", "1", *SAMPLE]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    passed, _, total, _ = result.stdout.splitlines()[-1].split()
    assert int(passed) == int(total) >= 15
