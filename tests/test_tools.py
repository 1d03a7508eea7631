import sys

import pytest

from tests.builders import ROOT
from tests.harness.processes import Process


@pytest.mark.usefixtures("redis_server", "rabbit_server")  # for their skip, if a server is not installed
def test_a_small_benchmark_runs_to_its_end(tmp_path, request):
    """It calls much of the package's insides, so a change there can break it unseen."""
    small = ["--only", "serving", "plans", "--hosts", "1000", "--calls", "20", "--repeats", "1"]
    command = [sys.executable, "-m", "tools.benchmark", *small]
    benchmark = Process(command, tmp_path / "log", {"PYTHONPATH": str(ROOT)})
    request.addfinalizer(benchmark.kill)
    assert benchmark.popen.wait() == 0, benchmark.log
    assert "Calls a second against the floor, 1,000 hosts" in benchmark.log
