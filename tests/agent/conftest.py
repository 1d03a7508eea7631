import contextlib

import pytest

from scheduler_daemon import api
from scheduler_daemon.agent.agent import Agent
from tests.harness.deployment import Deployment


@pytest.fixture
def deployment(tmp_path, redis_server, monkeypatch):
    """An agent needs no broker."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / "instances").mkdir()
    with contextlib.closing(Deployment(tmp_path, redis_server.url)) as deployment:
        yield deployment


@pytest.fixture
def new_agent(deployment, closing):
    """In this process, and unless told otherwise it looks at the host in every step."""
    deployment.configure(DEFAULT={"report_interval": 1e-6})

    def start(parts=None, **sections):
        if parts:
            (path := deployment.folder / "parts.yaml").write_text(parts)
            deployment.configure(agent={"parts_file": path})
        deployment.configure(**sections)
        return closing(contextlib.closing(Agent(api.Config([deployment.config_file]))))

    return start


@pytest.fixture
def write_file(deployment):
    return lambda uuid, text: (deployment.folder / "instances" / f"{uuid}.yaml").write_text(text)
