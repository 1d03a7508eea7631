import subprocess
import sys

from tests.builders import ROOT


def test_the_benchmark_starts():
    """It is too long for the tests to run, and it imports much of the package's insides."""
    command = [sys.executable, "-m", "tools.benchmark", "--help"]
    assert "--hosts" in subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
