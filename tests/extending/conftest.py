import tomllib

import pytest
from oslo_config import cfg

from tests.extending import plugins
from tests.extending.offline import EXAMPLES


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The example package as an installer leaves it, with no build. Returns the folder to import from."""
    site, source = tmp_path / "site", EXAMPLES / "plugins"
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    details = site / "acme_scheduling-1.0.dist-info"
    details.mkdir(parents=True)
    (site / "acme_scheduling").symlink_to(source / "acme_scheduling")
    (details / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 1.0\n")
    (details / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {path}\n" for name, path in entries.items())
            for group, entries in project["entry-points"].items()
        )
    )
    monkeypatch.syspath_prepend(site)
    return site


@pytest.fixture(autouse=True)
def _no_leftovers():
    yield
    cfg.CONF.clear()
    plugins.made.clear()
