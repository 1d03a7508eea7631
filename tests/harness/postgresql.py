"""A private PostgreSQL on a free loopback port."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.harness.processes import Process, free_port
from tests.harness.servers import MissingServer


class PostgresServer:
    def __init__(self):
        if not (found := sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))):
            raise MissingServer("postgresql is not installed; see bindep.txt")
        programs, self.port = found[-1].parent, free_port()
        self._folder = folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        as_user = []
        if os.geteuid() == 0:  # which PostgreSQL refuses
            shutil.chown(folder, "nobody")
            as_user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        data = ["-D", folder / "data"]
        setup = [*as_user, programs / "initdb", *data, "--username=test", "--auth=trust", "--no-sync"]
        subprocess.run(setup, check=True, capture_output=True, cwd=folder)
        options = ["-F", "-h", "127.0.0.1", "-p", self.port, "-k", folder]
        self.process = Process([*as_user, programs / "postgres", *data, *options], folder / "postgres.log")
        self.process.wait_for_log("ready to accept connections")

    def new_database(self, name):
        """Return its URL."""
        import psycopg2

        connection = psycopg2.connect(host="127.0.0.1", port=self.port, user="test", dbname="postgres")
        connection.autocommit = True
        connection.cursor().execute(f"create database {name}")
        connection.close()
        return f"postgresql+psycopg2://test@127.0.0.1:{self.port}/{name}"

    def stop(self):
        self.process.kill()
        shutil.rmtree(self._folder, ignore_errors=True)
