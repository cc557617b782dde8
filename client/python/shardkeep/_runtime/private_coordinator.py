"""A private shardkeepd, as a child of this process."""

import os
import secrets
import subprocess
import threading
import time

import _shardkeep_programs
from shardkeep._errors import failure, log

# One that ends sooner than this after a restart is not started again.
_SHORTEST_LIFE_S = 1.0
# One that is told to stop ends within 5 s, unless it is frozen.
_STOP_PATIENCE_S = 6.0


class PrivateCoordinator:
    """It ends with this process, however that ends, and is restarted if it dies before."""

    def __init__(self, host: str, names: list[str]) -> None:
        """It listens on `host`, and tells `shardkeep status` to try the `names`."""
        self.token = secrets.token_hex(32)
        self.port = 0
        self.host = host
        self._names = [*names, "127.0.0.1"] if host == "::" else names
        self._lock = threading.Lock()
        self._closed = False
        self._process = self._start()
        threading.Thread(target=self._supervise, name="shardkeep-daemon", daemon=True).start()

    def _start(self) -> subprocess.Popen[bytes]:
        flags = ["--private", str(os.getpid()), "--listen", join_address(self.host, self.port)]
        flags += ["--token-file", "/dev/stdin", "--root", "/", "--quiet"]
        flags += ["--log-format", "text", "--advertise", *self._names]
        process = subprocess.Popen(
            [_shardkeep_programs.FOLDER / "shardkeepd", *flags],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={k: v for k, v in os.environ.items() if _is_inherited(k)},
            # The terminal's Ctrl-C is for the job, which may want to save.
            start_new_session=True,
        )
        assert process.stdin is not None and process.stdout is not None
        with process.stdout:
            process.stdin.write(self.token.encode() + b"\n")
            line = process.stdout.readline()
        if not line.startswith(b"listening on "):
            _stop(process)
            raise failure(
                "UNAVAILABLE",
                f"the private coordinator could not start on {self.host}; its message is on this "
                "process's standard error",
            )
        self.port = int(line.rpartition(b":")[2])
        return process

    def _supervise(self) -> None:
        restarted = -_SHORTEST_LIFE_S
        while True:
            status = self._process.wait()
            with self._lock:
                if self._closed or time.monotonic() - restarted < _SHORTEST_LIFE_S:
                    return
                log.warning("the private coordinator ended with status %d; restarting it", status)
                _stop(self._process)
                self._process = self._start()
                restarted = time.monotonic()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            _stop(self._process)


def _is_inherited(variable: str) -> bool:
    """Shardkeep's other variables are meant for a coordinator that somebody runs."""
    return variable == "SHARDKEEP_JOB_MEMORY" or not variable.startswith("SHARDKEEP_")


def _stop(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin is not None
    # A byte ends it too, and closing alone would not while a forked child has the pipe.
    try:
        with process.stdin:
            process.stdin.write(b"\n")
    except (BrokenPipeError, ValueError):
        pass
    try:
        process.wait(_STOP_PATIENCE_S)
    except subprocess.TimeoutExpired:
        # One that hangs in the kernel outlasts even this, so nothing waits for it.
        log.error("the private coordinator, process %d, does not stop; killing it", process.pid)
        process.kill()


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
