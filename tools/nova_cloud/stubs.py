"""Glance and Neutron, as far as a server without networks needs them.

usage: python -m tools.nova_cloud.stubs PORT
"""

import http.server
import json
import sys
import uuid

IMAGE_FIELDS = {
    "name": "stub",
    "status": "active",
    "visibility": "public",
    "disk_format": "raw",
    "container_format": "bare",
    "size": 1,
    "min_ram": 0,
    "min_disk": 0,
    "checksum": None,
    "owner": "stub",
    "id": None,
    "created_at": "2026-01-01T00:00:00Z",
    "updated_at": "2026-01-01T00:00:00Z",
}


class Stubs(http.server.BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = self.path.partition("?")[0].strip("/").split("/")
        match self.command, parts:
            case "GET", ["glance", "v2", "schemas", "image"]:
                status, body = (
                    200,
                    {
                        "name": "image",
                        "properties": {k: {} for k in IMAGE_FIELDS},
                        "additionalProperties": {"type": "string"},
                    },
                )
            case "GET", ["glance", "v2", "images", image]:
                status, body = 200, {**IMAGE_FIELDS, "id": image}
            case "POST", ["glance", "v2", "images"]:
                status, body = 201, {**IMAGE_FIELDS, "id": str(uuid.uuid4())}
            case "DELETE", ["glance", "v2", "images", _]:
                status, body = 204, None
            case "GET", ["neutron", "v2.0", "extensions"]:
                status, body = (
                    200,
                    {"extensions": [{"alias": "binding-extended", "name": "Port Bindings Extended"}]},
                )
            case "GET", ["neutron", "v2.0", collection]:
                status, body = 200, {collection.replace("-", "_"): []}
            case _:
                status, body = 404, {}
        data = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer


if __name__ == "__main__":
    http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Stubs).serve_forever()
