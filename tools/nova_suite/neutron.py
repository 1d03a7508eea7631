"""A test's Neutron is an object in its process. This serves it over HTTP, where our scheduler asks."""

import http.server
import json
import threading
from urllib.parse import parse_qsl, urlsplit

from neutronclient.common.exceptions import NeutronClientException
from nova import context, exception
from nova.network import neutron


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        client, url = neutron.get_client(context.get_admin_context(), admin=True), urlsplit(self.path)
        try:
            match url.path.split("/")[2:]:
                case ["subnets"]:
                    status, body = 200, client.list_subnets(**dict(parse_qsl(url.query)))
                case [collection, identifier]:
                    status, body = 200, getattr(client, f"show_{collection[:-1]}")(identifier)
        except (NeutronClientException, exception.NotFound):
            status, body = 404, {}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def serve_neutron():
    server = http.server.HTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
