import subprocess
import sys

import pytest

from tests.builders import ROOT


@pytest.mark.usefixtures("redis_server", "rabbit_server")
def test_a_small_benchmark_runs_to_its_end():
    """It calls much of the package's insides, so a change there can break it unseen."""
    small = ["--only", "serving", "plans", "--hosts", "1000", "--calls", "20", "--repeats", "1"]
    command = [sys.executable, "-m", "tools.benchmark", *small]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "Calls a second against the floor, 1,000 hosts" in result.stdout
