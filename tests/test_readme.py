"""The examples in the README and the docs, run as they are written."""

import re
import shlex
import subprocess
import sys

import pytest

from scheduler_daemon import api
from tests.builders import ROOT
from tests.harness.processes import Process, command_path, run_command

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def reader(deployment, redis_server, rabbit_server, tmp_path):
    """A folder with the README's config, pointed at the test's servers, and its daemon and agent."""
    (config,) = blocks("README.md", "ini")
    config = config.replace(":5672", f":{rabbit_server.port}").replace(":6379", f":{redis_server.port}")
    (tmp_path / "scheduler.conf").write_text(
        f"{config}[store]\nkey_prefix = {deployment.prefix}\n[DEFAULT]\nhost = test-host\n"
    )
    (tmp_path / "etc").symlink_to(ROOT / "etc")
    services = []
    try:
        for line in blocks("README.md", "sh")[2].splitlines():
            name, *arguments = shlex.split(line.removesuffix("&"))
            services.append(Process([command_path(name), *arguments], tmp_path / f"{name}.log"))
            services[-1].wait_for_log("Ready")
        yield tmp_path
    finally:
        for service in services:
            service.kill()


def run_python(code, folder):
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_real_set_up(reader, rabbit_server, request):
    watch, boot, why, status, delete = map(shlex.split, blocks("README.md", "sh")[3].splitlines())
    watcher = Process([command_path(watch[0]), *watch[1:-1]], reader / "watch.log")
    request.addfinalizer(watcher.kill)
    watcher.wait_for_log("Watching")
    explain = shlex.split(blocks("README.md", "sh")[4])
    for command, expected in (
        (boot, "built on test-host"),
        (why, "Placed on test-host"),
        (status, "healthy"),
        (delete, "deleted"),
        (explain, "Instance 3 goes to"),
    ):
        result = run_command(*command, cwd=reader)
        assert (result.returncode, expected in result.stdout) == (0, True), result
    assert (watcher.popen.wait(30), "destinations.end" in watcher.log) == (0, True)
    assert run_python(blocks("README.md", "python")[0], reader) == "test-host []\n"
    (left,) = api.dump_fleet(api.Config([reader / "scheduler.conf"])).nodes
    assert (left.report.host, left.report.instances, left.pending) == ("test-host", [], [])

    caller, consumer = blocks("docs/protocol.md", "python")
    assert re.fullmatch(r"[\w-]+\n", run_python(caller, reader))
    consumer = consumer.replace(":5672", f":{rabbit_server.port}")
    assert re.fullmatch(r"scheduler\.select_destinations\.\w+ req-\S+\n", run_python(consumer, reader))
    run_python(blocks("docs/reporting.md", "python")[0], reader)
    assert (
        "host: compute-1"
        in run_command("schedctl", "fleet", "dump", "--config-file", "scheduler.conf", cwd=reader).stdout
    )


@pytest.mark.parametrize("page", ["commands", "capacity"])
def test_an_example_prints_what_the_docs_show(page):
    command, *shown = blocks(f"docs/{page}.md", "console")[0].splitlines()
    printed = run_command(*shlex.split(command)[1:], cwd=ROOT).stdout.splitlines()
    without_times = [
        [re.sub(r" +\d+\.\d\d$|─+", "", " ".join(line.split())) for line in lines]
        for lines in (printed, shown)
    ]
    assert without_times[0] == without_times[1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
