"""A relay in front of a server, which can lose one reply, or lead new connections elsewhere."""

import socket
import socketserver
import threading
from contextlib import suppress
from select import select


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, server_port):
        super().__init__(("127.0.0.1", 0), _Link)
        self.port, self.server_port = self.server_address[1], server_port
        self.marker, self.hang_up = None, True
        self.lost = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def lose_the_reply_to(self, marker, *, hang_up):
        """The next request that holds these bytes is served; its sender hears silence, or a hang-up."""
        self.lost.clear()
        self.marker, self.hang_up = marker, hang_up

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()


def silent_port():
    """A socket that takes connections and never answers, as a frozen server does."""
    return socket.create_server(("127.0.0.1", 0), backlog=1024)


class _Link(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client, losing = self.server, self.request, False
        with suppress(OSError), socket.create_connection(("127.0.0.1", relay.server_port)) as server:
            while True:
                source = select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if source is client:
                    losing = bool(relay.marker and relay.marker in data)
                    server.sendall(data)
                elif not losing or data.startswith(b"-NOSCRIPT"):
                    client.sendall(data)
                else:
                    relay.marker, losing = None, False
                    relay.lost.set()
                    if relay.hang_up:
                        return
