"""The project as a user installs it: outside the checkout, in an environment that has nothing else."""

import shutil
import subprocess
import sys

import pytest

from tests.builders import ROOT
from tests.harness.processes import Process


def run(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as it stands, committed to a repository of its own."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    path = tmp_path_factory.mktemp("source") / "project"
    shutil.copytree(
        ROOT,
        path,
        symlinks=True,
        ignore=shutil.ignore_patterns(".*", "tests", "build", "*.egg-info", "__pycache__"),
    )
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "source"]):
        run("git", *command, cwd=path)
    return path


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_the_daemon(repository, deployment, tmp_path, form):
    if form == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository, cwd=tmp_path)
        source = next((tmp_path / "dist").glob("*.whl")).as_uri()
    else:
        source = f"git+file://localhost{repository}"  # an older pip wants the host
    programs = tmp_path / "env" / "bin"
    run(sys.executable, "-m", "venv", tmp_path / "env", cwd=tmp_path)
    run(
        programs / "pip",
        "install",
        "--quiet",
        "--no-compile",
        f"scheduler-daemon[demo] @ {source}",
        cwd=tmp_path,
    )

    assert "built on the alternate" in run(programs / "conductor-stub", "demo", cwd=tmp_path)
    assert (tmp_path / "env/share/scheduler-daemon/scheduler-daemon.conf.sample").exists()
    config = ("--config-file", deployment.config_file)
    services = [
        Process([programs / name, *config], tmp_path / f"{name}.log")
        for name in ("scheduler-agent", "scheduler-daemon")
    ]
    try:
        for service in services:
            service.wait_for_log("Ready:")
        assert "built on test-host" in run(programs / "conductor-stub", "boot", *config, cwd=tmp_path)
        assert "host: test-host" in run(programs / "schedctl", "fleet", "dump", *config, cwd=tmp_path)
    finally:
        for service in services:
            service.kill()


@pytest.mark.timeout(600)
def test_the_containers_install_steps_give_a_nova_scheduler(repository, tmp_path):
    script = "etc/container/install"
    assert f"RUN /source/{script} " in (ROOT / "Containerfile").read_text()
    assert run(repository / script, tmp_path / "opt", cwd=tmp_path).startswith("nova-scheduler ")
    (config := tmp_path / "nova.conf").write_text(
        "[placement]\nauth_type = none\n[api_database]\nconnection = postgresql://127.0.0.1/nova_api\n"
    )
    command = [
        tmp_path / "opt/commands/nova-scheduler",
        "--config-file",
        config,
        "--config-dir",
        tmp_path / "opt",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    # It gets this far only with Keystone's client and the database's driver.
    assert (result.returncode, "[database] connection is not set" in result.stderr) == (2, True), (
        result.stderr
    )
