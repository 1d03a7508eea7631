"""A site's rules are found in each way that Nova finds them."""

import json
import os
from pathlib import Path

import nova
import pytest

from tests.harness.processes import run_command

FLEET = [
    {"host": host, "inventory": {"VCPU": size, "MEMORY_MB": 1024 * size}}
    for host, size in (("large", 64), ("small", 8))
]
FILTER = """
from nova.scheduler import filters

class {}(filters.BaseHostFilter):
    def host_passes(self, host_state, spec_obj):
        return host_state.host == "small"

def everything():
    return [*filters.all_filters(), {}]
"""
WEIGHER = """
from nova.scheduler import weights

class {}(weights.BaseHostWeigher):
    def weight_multiplier(self, host_state):
        return 100

    def _weigh_object(self, host_state, spec_obj):
        return host_state.host == "small"

def everything():
    return [*weights.all_weighers(), {}]
"""


@pytest.fixture
def site(tmp_path):
    """A folder for PYTHONPATH, with a Nova into which modules can be dropped."""
    real = Path(nova.__file__).parent
    for folder in ("", "scheduler", "scheduler/filters", "scheduler/weights"):
        if (own := tmp_path / "nova" / folder).is_symlink():
            own.unlink()
        own.mkdir()
        for path in (real / folder).iterdir():
            if path.name != "__pycache__":
                (own / path.name).symlink_to(path)
    return tmp_path


@pytest.mark.parametrize(
    ("path", "name", "options"),
    [
        (
            "site_rules",
            "SiteFilter",
            "available_filters = site_rules.everything\n"
            "enabled_filters = SiteFilter,NUMATopologyFilter,ComputeFilter",
        ),
        ("site_rules", "SiteWeigher", "weight_classes = site_rules.everything"),
        ("nova/scheduler/filters/site", "SiteFilter", "enabled_filters = SiteFilter"),
        ("nova/scheduler/weights/site", "SiteWeigher", ""),
        ("nova/scheduler/weights/ram_stack", "RAMStackWeigher", ""),
        ("nova/scheduler/filters/disk_filter", "DiskFilter", "enabled_filters = DiskFilter"),
        (
            "nova/scheduler/weights/site",
            "RAMWeigher",
            "weight_classes = nova.scheduler.weights.site.RAMWeigher",
        ),
    ],
)
def test_a_sites_rule_decides(site, path, name, options):
    (site / f"{path}.py").write_text((FILTER if name.endswith("Filter") else WEIGHER).format(name, name))
    (site / "nova.conf").write_text(f"[filter_scheduler]\n{options}\n")
    (site / "fleet.json").write_text(json.dumps({"hosts": FLEET}))
    arguments = "explain --fleet fleet.json --vcpus 1 --ram 1G --config-file nova.conf -f json"
    result = run_command(
        "schedctl", *arguments.split(), cwd=site, env={**os.environ, "PYTHONPATH": str(site)}
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["selections"][0][0] == "small"
