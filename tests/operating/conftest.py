import json

import pytest

from scheduler_daemon.cli import schedctl as command


@pytest.fixture
def schedctl(deployment, capsys):
    """In this process, which saves a second for each. Gives the parsed JSON, or with `table` the text."""

    def run(*arguments, status=0, table=False):
        form = [] if table else ["-f", "json"]
        try:
            actual = command.main([*map(str, arguments), *form, "--config-file", str(deployment.config_file)])
        except SystemExit as stop:
            actual = stop.code
        printed = capsys.readouterr()
        assert actual == status, printed
        run.errors = printed.err
        return printed.out if table or not printed.out else json.loads(printed.out)

    return run
