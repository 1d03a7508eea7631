import json

import pytest

from scheduler_daemon.cli import schedctl


@pytest.fixture
def offline(tmp_path, capsys):
    """This runs `schedctl` on a fleet's data, and gives its JSON, or with `table` its text."""

    def run(fleet, *arguments, table=False, config=""):
        (tmp_path / "fleet.json").write_text(json.dumps(fleet))
        (tmp_path / "own.conf").write_text(config)
        files = ["--fleet", tmp_path / "fleet.json", "--config-file", tmp_path / "own.conf"]
        run.status = schedctl.main(list(map(str, [*arguments, *files, *([] if table else ["-f", "json"])])))
        printed = capsys.readouterr()
        run.errors = printed.err
        return printed.out if table or not printed.out else json.loads(printed.out)

    return run
