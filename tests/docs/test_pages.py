"""The manual's commands run as they are written, and its links and its runbook are whole."""

import contextlib
import inspect
import re

import pytest
import yaml

from scheduler_daemon import api
from scheduler_daemon.model import errors
from tests.builders import EXAMPLES, ROOT
from tests.docs.reader import PAGES, Reader, has_commands
from tests.extending.conftest import installed

__all__ = ["installed"]

NEEDS_NOVA = "switch-from-nova-scheduler"  # tests/nova_reference/sync follows this one
NEED_A_DAEMON = ("call-the-daemon", "change-the-policy", "drain-a-host", "protocol", "runbook")
NEED_HOSTS = (*NEED_A_DAEMON, "back-up-and-restore")


def named(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [each for each in PAGES if has_commands(each) and each.stem != NEEDS_NOVA], ids=named
)
def test_a_reader_can_follow(
    page, deployment, config, redis_server, rabbit_server, installed, tmp_path, closing
):
    environment = {
        "OS_DEFAULT__TRANSPORT_URL": rabbit_server.url,
        "AMQP_URL": f"amqp://127.0.0.1:{rabbit_server.port}",
        "OS_STORE__URL": redis_server.url,
        "OS_STORE__KEY_PREFIX": deployment.prefix,
        "OS_SCHEDULER__WORKERS": 1,
        "OS_AGENT__INSTANCES_DIR": tmp_path / "instances",
        "XDG_STATE_HOME": tmp_path,
        "PYTHONPATH": installed,
    }
    if page == ROOT / "README.md":
        del environment["OS_DEFAULT__TRANSPORT_URL"], environment["OS_STORE__URL"]
    closing(
        contextlib.closing(
            reader := Reader(tmp_path, environment, {5672: rabbit_server.port, 6379: redis_server.port})
        )
    )
    if page.stem in NEED_HOSTS:
        api.load_fleet(config, api.read_fleet_file(EXAMPLES / "busy-fleet.yaml"))
    if page.stem in NEED_A_DAEMON:
        (reader.machine / "scheduler-daemon.pid").write_text(str(deployment.start_daemon().popen.pid))
    reader.follow(page)


def anchors_in(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    return {
        re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-")
        for each in re.findall(r"^#+ (.*)", text, re.MULTILINE)
    }


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_in(target), f"{path}#{anchor}"


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    listed = {(index.parent / each).resolve() for each in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert {each for each in PAGES if index.parent in each.parents} - listed == {index}


def test_the_runbook_has_every_alert_and_error():
    groups = yaml.safe_load((ROOT / "etc" / "monitoring" / "alerts.yaml").read_text())["groups"]
    alerts = {rule["alert"] for group in groups for rule in group["rules"]}
    public = {name for name, _ in inspect.getmembers(errors, inspect.isclass) if name in api.__all__}
    assert (
        set(re.findall(r"^### (\w+)$", (ROOT / "docs" / "runbook.md").read_text(), re.MULTILINE))
        == alerts | public
    )
