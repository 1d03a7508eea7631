"""A real Placement in a process of its own, on a free loopback port, with its data in a SQLite file."""

import sys
import threading
from pathlib import Path
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIServer, make_server

import requests

from tests.harness.processes import Process, accepts_connections, free_port

HEADERS = {"x-auth-token": "admin", "openstack-api-version": "placement 1.36", "accept": "application/json"}


class PlacementServer:
    """Its data outlasts `stop`. `process.log` has a line for each request since it last started."""

    def __init__(self, folder, database=None):
        self.folder = Path(folder)
        self.database = {"connection": database or f"sqlite:///{self.folder}/placement.sqlite"}
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.conf = {
            "auth_type": "admin_token",
            "token": "admin",
            "endpoint": self.url,
            "endpoint_override": self.url,
        }
        self.start()

    @property
    def pid(self):
        return self.process.popen.pid

    def start(self):
        command = [sys.executable, "-P", __file__, self.port, self.database["connection"]]
        root = {"PYTHONPATH": str(Path(__file__).parents[2])}
        self.process = Process(command, self.folder / "placement.log", root)
        self.process.wait_until(lambda: accepts_connections(self.port), "Placement to listen")

    def stop(self):
        self.process.kill()

    def call(self, method, path, body=None):
        """The answer's JSON, if it has any. A refusal fails the test."""
        with requests.Session() as session:
            session.trust_env = False
            response = session.request(method, self.url + path, json=body, headers=HEADERS, timeout=30)
        assert response.ok, response.text
        return response.json() if response.content else None


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 128


def _serve(port, database):
    from oslo_config import cfg
    from placement import conf, db_api, deploy
    from placement.db.sqlalchemy import migration

    options = cfg.ConfigOpts()
    conf.register_opts(options)
    options.set_override("connection", database, "placement_database")
    options.set_override("sqlite_synchronous", False, "placement_database")
    options.set_override("auth_strategy", "noauth2", "api")
    options([], default_config_files=[], default_config_dirs=[])
    db_api.configure(options)
    migration.create_schema(db_api.get_placement_engine())
    application, turn = deploy.loadapp(options), threading.Lock()

    def one_at_a_time(environ, start_response):
        with turn:  # SQLite fails a transaction that meets another's write
            return application(environ, start_response)

    make_server("127.0.0.1", port, one_at_a_time, _Server).serve_forever()


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2])
