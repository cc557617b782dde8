"""Nodes with a network namespace and a local folder each, and jobs that run on them.

The process that uses this module must be in a network namespace of its own, with `make_switch`'s
switch. Its ranks are forked, so that they need not import PyTorch again.
"""

import contextlib
import ctypes
import itertools
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
import traceback
from pathlib import Path

import torch
import torch._dynamo  # DTensor imports it at its first use, which would take each rank seconds.
import torch.distributed as dist
from network import on_own_host

import shardkeep

_CLONE_NEWNET = 0x40000000


class Node:
    """A machine in one slot of the switch."""

    _numbers = itertools.count()

    def __init__(self, slot, memory):
        self.address, self._memory = f"10.7.0.1{slot}", memory
        self._holder = subprocess.Popen(
            [*on_own_host(slot), "sh", "-c", "echo && exec cat"],
            env=os.environ | {"RANK": str(slot)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline()
        self.folder = None
        self.replace()

    def replace(self):
        """Puts an empty machine with another name into the slot."""
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)
        self.name = f"node-{next(self._numbers)}"
        self.folder = self._memory / self.name

    def enter(self):
        with open(f"/proc/{self._holder.pid}/ns/net") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
        os.environ.update(SHARDKEEP_NODE=self.name, GLOO_SOCKET_IFNAME="eth0")

    def close(self):
        self._holder.kill()
        self._holder.communicate()


@contextlib.contextmanager
def some_nodes(count):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory, contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(contextlib.closing(Node(slot, Path(memory))))
            for slot in range(count)
        ]


class Launch:
    """Runs `program(local_folder, tell)` on a rank for each of `nodes`, which may repeat.

    Whatever a rank passes to `tell` arrives in `hear` as a list.
    """

    def __init__(self, nodes, program, **variables):
        self.nodes = nodes
        self._scratch = tempfile.TemporaryDirectory()
        self._pipe, into = os.pipe()
        self._unread = b""
        self.pids = []
        for rank in range(len(nodes)):
            if (pid := os.fork()) == 0:
                self._be_rank(rank, program, into, variables)
            self.pids.append(pid)
        os.close(into)

    def _be_rank(self, rank, program, pipe, variables):
        def tell(*words):
            os.write(pipe, json.dumps(words).encode() + b"\n")

        try:
            self.nodes[rank].enter()
            os.environ.update(variables, SHARDKEEP_HOST=self.nodes[0].address)
            torch.set_num_threads(1)
            store = dist.FileStore(f"{self._scratch.name}/store", -1)
            dist.init_process_group("gloo", store=store, rank=rank, world_size=len(self.nodes))
            program(self.nodes[rank].folder, tell)
            shardkeep._runtime.connection.close_all()
        except BaseException:
            tell("failed", traceback.format_exc()[-3000:])
        finally:
            os._exit(0)

    def hear(self, seconds=120):
        """Returns the next message, or None if none comes in time or all ranks have ended."""
        while b"\n" not in self._unread:
            if not select.select([self._pipe], [], [], max(seconds, 0))[0]:
                return None
            if not (more := os.read(self._pipe, 1 << 16)):
                return None
            self._unread += more
        line, self._unread = self._unread.split(b"\n", 1)
        return json.loads(line)

    def hear_all(self):
        return list(iter(self.hear, None))

    def kill(self, ranks=None):
        for rank in range(len(self.pids)) if ranks is None else ranks:
            os.kill(self.pids[rank], signal.SIGKILL)

    def kill_private_coordinator(self):
        for children in Path(f"/proc/{self.pids[0]}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                for pid in children.read_text().split():
                    os.kill(int(pid), signal.SIGKILL)

    def end(self):
        """Kills what is left, and returns the messages that have not been heard."""
        self.kill()
        for pid in self.pids:
            os.waitpid(pid, 0)
        rest = self.hear_all()
        os.close(self._pipe)
        self._scratch.cleanup()
        return rest
