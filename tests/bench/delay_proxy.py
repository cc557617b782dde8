"""Adds a delay to each request on its way to a server. Usage: delay_proxy.py PORT SECONDS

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


def pump(source: socket.socket, sink: socket.socket, on_bytes: Callable[[], None]) -> None:
    out, into = os.pipe()
    fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    with contextlib.suppress(OSError):
        while size := os.splice(source.fileno(), into, PIPE_BYTES):
            on_bytes()
            while size:
                size -= os.splice(out, sink.fileno(), size)
    for end in (source, sink):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
    os.close(out)
    os.close(into)


def relay(client: socket.socket, port: int, delay_s: float) -> None:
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
        back = threading.Thread(target=pump, args=(server, client, server_spoke_last.set))
        back.start()
        pump(client, server, delay_a_new_request)
        back.join()


def main(port: int, delay_s: float) -> None:
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    while True:
        threading.Thread(target=relay, args=(listener.accept()[0], port, delay_s)).start()


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
