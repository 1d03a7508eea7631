"""A private MariaDB on a free loopback port, with a folder of its own."""

import getpass
import secrets
import subprocess

import pymysql

from tests.harness.processes import Process, free_port
from tests.harness.servers import MissingServer, find_program


class MariaDbServer:
    def __init__(self, folder):
        try:
            server, installer = find_program("mariadbd"), find_program("mariadb-install-db")
        except MissingServer:
            raise MissingServer("MariaDB is not installed; Debian's package is mariadb-server") from None
        folder.mkdir()
        self.port, self._password = free_port(), secrets.token_hex(12)
        own = ["--no-defaults", f"--datadir={folder / 'data'}", f"--user={getpass.getuser()}"]
        subprocess.run([installer, *own, "--skip-test-db"], check=True, capture_output=True)
        (folder / "init.sql").write_text(
            f"create user cloud@'127.0.0.1' identified by '{self._password}';\n"
            "grant all on *.* to cloud@'127.0.0.1';\n"
        )
        options = {
            "bind-address": "127.0.0.1",
            "port": self.port,
            "socket": folder / "socket",
            "init-file": folder / "init.sql",
            "innodb-buffer-pool-size": "1G",
        }
        command = [server, *own, "--skip-name-resolve", *(f"--{k}={v}" for k, v in options.items())]
        self.process = Process(command, folder / "mariadb.log")
        try:
            self.process.wait_for_log("ready for connections")
        except BaseException:
            self.stop()
            raise

    def url(self, database):
        return f"mysql+pymysql://cloud:{self._password}@127.0.0.1:{self.port}/{database}"

    def _connect(self):
        return pymysql.connect(
            host="127.0.0.1",
            port=self.port,
            user="cloud",
            password=self._password,
            autocommit=True,
            ssl_disabled=True,
        )

    def query(self, statement, *values):
        with self._connect() as connection, connection.cursor() as cursor:
            cursor.execute(statement, values or None)
            return cursor.fetchall()

    def insert(self, table, rows):
        """Rows are dicts with the same keys."""
        rows = list(rows)
        names = ", ".join(f"`{name}`" for name in rows[0])
        places = ", ".join(f"%({name})s" for name in rows[0])
        with self._connect() as connection, connection.cursor() as cursor:
            cursor.executemany(f"insert into {table} ({names}) values ({places})", rows)

    def stop(self):
        self.process.kill()
