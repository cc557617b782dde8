"""Adds a delay to each request on its way to a server.

Usage: delay_proxy.py PORT SECONDS [HOST BYTES_PER_SECOND]. The rate caps all connections together.
It prints its own address. The kernel moves the bytes, so the proxy takes little processor time.
"""

import contextlib
import fcntl
import os
import socket
import sys
import threading
import time
from collections.abc import Callable

PIPE_BYTES = 1 << 20


class Cap:
    def __init__(self, bytes_per_second: float) -> None:
        self._rate, self._free_at, self._lock = bytes_per_second, 0.0, threading.Lock()

    def wait_for(self, size: int) -> None:
        with self._lock:
            # The 10 ms of credit make up for sleeps that end late.
            self._free_at = max(self._free_at, time.monotonic() - 0.01) + size / self._rate
            pause = self._free_at - time.monotonic()
        if pause > 0:
            time.sleep(pause)


def pump(
    source: socket.socket, sink: socket.socket, cap: Cap, on_bytes: Callable[[], None]
) -> None:
    out, into = os.pipe()
    # In a user namespace, only the first few dozen pipes may be this large.
    with contextlib.suppress(PermissionError):
        fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    with contextlib.suppress(OSError):
        while size := os.splice(source.fileno(), into, PIPE_BYTES):
            on_bytes()
            cap.wait_for(size)
            while size:
                size -= os.splice(out, sink.fileno(), size)
    for end in (source, sink):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
    os.close(out)
    os.close(into)


def relay(client: socket.socket, port: int, delay_s: float, cap: Cap) -> None:
    server_spoke_last = threading.Event()
    server_spoke_last.set()

    def delay_a_new_request() -> None:
        if server_spoke_last.is_set():
            server_spoke_last.clear()
            time.sleep(delay_s)

    # A new connection costs a round trip too.
    time.sleep(delay_s)
    with client, socket.create_connection(("127.0.0.1", port)) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = threading.Thread(target=pump, args=(server, client, cap, server_spoke_last.set))
        back.start()
        pump(client, server, cap, delay_a_new_request)
        back.join()


def main(port: str, delay_s: str, host: str = "127.0.0.1", rate: str = "inf") -> None:
    listener = socket.create_server((host, 0), backlog=1024)
    print(f"http://{host}:{listener.getsockname()[1]}", flush=True)
    settings = int(port), float(delay_s), Cap(float(rate))
    while True:
        threading.Thread(target=relay, args=(listener.accept()[0], *settings)).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
