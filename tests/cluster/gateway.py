"""The front door of the store: it relays every byte, notes each request, and can hold one.

Holding a request stops a job at a known point, so that a fault strikes there on every run.
"""

import contextlib
import re
import socket
import socketserver
import threading
from dataclasses import dataclass

from tests.cluster.network import ADDRESSES

# A client awaits each answer before its next request, so a request starts a chunk.
_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")
_NAMES = {address: name for name, address in ADDRESSES.items()}


@dataclass
class Request:
    node: str
    method: str
    path: str
    body_bytes: int = 0  # Of the answer, so far.


class Trap:
    """Holds the first request that `matches`. Its connection breaks when the trap is opened."""

    def __init__(self, matches):
        self.matches, self.caught, self.opened = matches, None, threading.Event()


class Gateway(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, port):
        super().__init__((ADDRESSES["gateway"], port), _Relay)
        self.requests, self._traps, self._lock = [], [], threading.Lock()

    def bytes_read(self, prefix):
        """The bytes of objects under /bucket/key that the store has sent."""
        return sum(request.body_bytes for request in self.seen("GET", prefix))

    def seen(self, method, prefix):
        return [r for r in self.requests if r.method == method and r.path.startswith(prefix)]

    @contextlib.contextmanager
    def trap(self, matches):
        self._traps.append(trap := Trap(matches))
        try:
            yield trap
        finally:
            self._traps.remove(trap)
            trap.opened.set()

    def admit(self, request):
        with self._lock:
            trap = next((t for t in self._traps if not t.caught and t.matches(request)), None)
            if trap is None:
                self.requests.append(request)
                return True
            trap.caught = request
        trap.opened.wait()
        return False


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        client, self._current, self._in_body = self.request, None, False
        address = ADDRESSES["store"], self.server.server_address[1]
        with contextlib.suppress(OSError), socket.create_connection(address) as store:
            for end in (client, store):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            threading.Thread(target=self._answer, args=(store, client), daemon=True).start()
            try:
                self._ask(client, store)
            finally:
                store.shutdown(socket.SHUT_RDWR)

    def _ask(self, client, store):
        while chunk := client.recv(1 << 20):
            if line := _REQUEST.match(chunk):
                node = _NAMES[self.client_address[0]]
                self._current = Request(node, line[1].decode(), line[2].decode())
                self._in_body = False
                if not self.server.admit(self._current):
                    return
            store.sendall(chunk)

    def _answer(self, store, client):
        with contextlib.suppress(OSError):
            while chunk := store.recv(1 << 20):
                body = chunk
                if not self._in_body:
                    _, self._in_body, body = chunk.partition(b"\r\n\r\n")
                self._current.body_bytes += len(body)
                client.sendall(chunk)
            client.shutdown(socket.SHUT_RDWR)
