import socket
import socketserver
import threading
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from scheduler_daemon.conf.pairs import parse_address
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.monitoring.health import trouble
from scheduler_daemon.monitoring.metrics import Metrics
from scheduler_daemon.monitoring.tally import Tally

_OPTION = "[monitoring] bind"
_TEXT = "text/plain; charset=utf-8"


class MonitoringServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, bind: str, tallies: Sequence[Tally], watch_tally: Tally) -> None:
        self.tallies, self.metrics = tallies, Metrics(tallies, watch_tally)
        host, port = parse_address(_OPTION, bind)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, TypeError) as error:
            raise InvalidInput(
                f"{_OPTION}: cannot listen on {bind}: {getattr(error, 'strerror', error)}"
            ) from None
        threading.Thread(target=self.serve_forever, name="monitoring", daemon=True).start()

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that hangs up is no news."""

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: MonitoringServer
    timeout = 10

    def do_GET(self) -> None:
        status, kind, body = self._page(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def _page(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        if path == "/metrics":
            return HTTPStatus.OK, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(self.server.metrics)
        if path == "/healthz":
            problem = trouble([tally.read() for tally in self.server.tallies])
            status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
            return status, _TEXT, f"{problem or 'ok'}\n".encode()
        return HTTPStatus.NOT_FOUND, _TEXT, b"Try /metrics or /healthz.\n"

    def log_message(self, format: str, *args: object) -> None:
        """Scrapes would drown the decisions."""
