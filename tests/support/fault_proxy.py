"""Serves HTTP on loopback for the tests of object stores, and injects faults as a proxy."""

import collections
import contextlib
import http.client
import http.server
import socket
import struct
import threading
import time
import urllib.parse
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return urllib.parse.unquote(self.target.partition("?")[0])

    @property
    def query(self):
        return dict(urllib.parse.parse_qsl(self.target.partition("?")[2], keep_blank_values=True))


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    headers: dict = {}
    # If this is set, the connection is reset after this many bytes of the body.
    cut_at: int | None = None


RESET = Reply(0)


def refusal(status, code, **fields):
    more = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
    return Reply(
        status, f"<Error><Code>{code}</Code><Message>As asked.</Message>{more}</Error>".encode()
    )


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        size = int(self.headers.get("content-length", 0))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self.rfile.read(size))
        reply = self.server.answer(request) if len(request.body) == size else RESET
        if reply is not RESET:
            self.send_response_only(reply.status)
            for name, value in ({"content-length": len(reply.body)} | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body[: reply.cut_at])
        if reply is RESET or reply.cut_at is not None:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True

    do_PUT = do_POST = do_DELETE = do_HEAD = do_CONNECT = do_GET


class LoopbackServer(http.server.ThreadingHTTPServer):
    """Answers each Request with the Reply of `answer`, and records the requests without bodies."""

    request_queue_size = 256

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self._answer = answer
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, request):
        self.requests.append(request._replace(body=b""))
        return self._answer(request)

    def handle_error(self, *_):
        """Clients are killed, and give requests up, in the middle of a reply."""

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class FaultProxy(LoopbackServer):
    """Passes requests on to a server. `choose(request)` may give a Reply or a fault's name."""

    def __init__(self, server):
        super().__init__(self._decide)
        self._port = server.ports[0]
        self.choose = lambda request: None
        self.fired = collections.Counter()
        self.held = []

    def _decide(self, request):
        fault = self.choose(request)
        if not isinstance(fault, str):
            return fault or self.forward(request)
        self.fired[fault] += 1
        return getattr(self, fault)(request)

    def forward(self, request):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as upstream:
            upstream.request(request.method, request.target, request.body, request.headers)
            reply = upstream.getresponse()
            headers = {name.lower(): value for name, value in reply.getheaders()}
            headers.pop("transfer-encoding", None)
            return Reply(reply.status, reply.read(), headers)

    def once(self, fault, matches):
        """Makes `fault` strike the next request that matches."""
        left = [fault]
        self.choose = lambda request: left.pop() if left and matches(request) else None

    def internal_error(self, request):
        return refusal(500, "InternalError")

    def slow_down(self, request):
        return refusal(503, "SlowDown")

    def error_in_a_200(self, request):
        is_of_an_object = request.method == "GET" and not request.query
        return refusal(500 if is_of_an_object else 200, "InternalError")

    def reset(self, request):
        return RESET

    def lost_reply(self, request):
        self.forward(request)
        return RESET

    def cut_reply(self, request):
        reply = self.forward(request)
        return reply._replace(cut_at=len(reply.body) // 2)

    def stall(self, request):
        time.sleep(600)
        return RESET

    def hold(self, request):
        """Loses the connection, and keeps the request for `forward`."""
        self.held.append(request)
        return RESET

    def late_arrival(self, request):
        timer = threading.Timer(0.3, self.forward, [request])
        timer.daemon = True
        timer.start()
        return RESET

    def flipped_bit(self, request):
        body = bytearray(request.body)
        if body:
            body[len(body) // 2] ^= 1
        return self.forward(request._replace(body=bytes(body)))
