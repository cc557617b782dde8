"""The programs that a benchmark runs, each ended when its block ends."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
BIN = Path(os.environ.get("SHARDKEEP_BUILD", HERE.parents[1] / "build")) / "bin"


class Process:
    def __init__(self, popen: "subprocess.Popen[str]") -> None:
        self._popen = popen

    def tell(self, line: str) -> None:
        print(line, file=self._popen.stdin, flush=True)

    def read_line(self) -> str:
        assert self._popen.stdout is not None
        line = self._popen.stdout.readline()
        if not line:
            sys.exit(f"{self._popen.args!r} ended with status {self._popen.wait()}")
        return line

    def read_address(self) -> str:
        return self.read_line().split()[-1]

    def peak_memory_bytes(self) -> int:
        words = Path(f"/proc/{self._popen.pid}/status").read_text().split()
        return 1024 * int(words[words.index("VmHWM:") + 1])

    def count_connections(self, address: str) -> int:
        """The established TCP connections whose local end is this server's port."""
        port = f":{int(address.rpartition(':')[2]):04X}"
        tables = Path(f"/proc/{self._popen.pid}/net").glob("tcp*")
        rows = [line.split() for table in tables for line in table.read_text().splitlines()]
        return sum(row[1].endswith(port) and row[3] == "01" for row in rows)


@contextmanager
def running(*command: object, **variables: object) -> Iterator[Process]:
    with subprocess.Popen(
        [str(word) for word in command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {name: str(value) for name, value in variables.items()},
    ) as popen:
        try:
            yield Process(popen)
        finally:
            popen.kill()


@contextmanager
def coordinator(folder: Path) -> Iterator[Process]:
    flags = ["--listen", "127.0.0.1:0", "--catalog", folder / "catalog", "--root", folder]
    with running(BIN / "shardkeepd", *flags, "--quiet") as process:
        yield process
