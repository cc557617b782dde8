"""A real shardkeepd, ranks that take commands, and the ways in which an operator asks."""

import contextlib
import json
import os
import re
import ssl
import subprocess
import time
import urllib.error
import urllib.request

from playwright.sync_api import sync_playwright
from programs import BIN, run

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "errors": "surrogateescape"}


def cli(*words, **options):
    return run(BIN / "shardkeep", *words, errors="surrogateescape", **options)


def ask(*words, **options):
    return json.loads(cli(*words, "--json", **options).stdout)


def eventually(look, seconds=100):
    """The first true result."""
    deadline = time.monotonic() + seconds
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return seen


class Service:
    """Its root is `folder`/root. `start` may be called again after it has ended."""

    def __init__(self, folder, *flags, host="127.0.0.1"):
        self.root, self.catalog, self.log = folder / "root", folder / "catalog", folder / "log"
        self.root.mkdir(exist_ok=True)
        self.address = self._http = f"{host}:0"
        self._flags = flags
        self.start()

    def start(self):
        # While it was down, some client's connection may have been given one of its ports.
        eventually(self._try_to_start)

    def _try_to_start(self):
        flags = ["--listen", self.address, "--http", self._http, "--catalog", self.catalog]
        with self.log.open("a") as log:
            command = [BIN / "shardkeepd", *flags, "--root", self.root, *self._flags]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        with self.process.stdout as lines:
            words = (lines.readline() + lines.readline()).split()
        if not words and self.process.wait() and "the port is taken" in self.log.read_text()[-99:]:
            return False
        assert words, self.log.read_text()
        self.address, self.url = words[2], words[5]
        self._http = self.url.split("/")[2]
        return True

    def stop(self):
        self.process.terminate()
        assert self.process.wait(timeout=60) == 0

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    def get(self, route, token=None, tls=None, method="GET", **headers):
        """The HTTP status and the body."""
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        request = urllib.request.Request(self.url + route, headers=headers, method=method)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )
        try:
            response = opener.open(request, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def metrics(self, **options):
        status, text = self.get("metrics", **options)
        assert status == 200, text
        return {name: float(value) for name, value in re.findall(r"^(\w.*) (\S+)$", text, re.M)}


class Job:
    """Processes of scripted_rank. `wrap(rank)` gives words to put before each."""

    def __init__(self, size, name="job", wrap=lambda rank: [], **variables):
        launch = {"SHARDKEEP_JOB": name, "SHARDKEEP_LAUNCH": os.urandom(8).hex()}
        environment = os.environ | launch | {"WORLD_SIZE": str(size)} | variables
        self.ranks = [
            subprocess.Popen(
                [*wrap(rank), BIN / "scripted_rank"], env=environment | {"RANK": str(rank)}, **PIPES
            )
            for rank in range(size)
        ]

    def tell(self, verb, path, ranks=None):
        for rank in self._some(ranks):
            print(verb, path, file=rank.stdin, flush=True)

    def answers(self, ranks=None):
        return [rank.stdout.readline().strip() for rank in self._some(ranks)]

    def do(self, verb, path):
        """The answer that all ranks give."""
        self.tell(verb, path)
        [answer] = set(self.answers())
        return answer

    def save(self, run_folder, *steps):
        for step in steps:
            assert self.do("save", run_folder / f"step-{step}") == "saved"

    def _some(self, ranks):
        return self.ranks if ranks is None else [self.ranks[rank] for rank in ranks]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for rank in self.ranks:
            rank.kill()
            rank.communicate()


def make_credentials(folder, host="127.0.0.1"):
    """Writes the tokens `write` and `read`, and four .pem with their .key. Returns flags."""
    for name in ("write", "read"):
        (folder / name).write_text(os.urandom(16).hex() + "\n")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    names = ["-addext", f"subjectAltName=IP:{host},DNS:coordinator.test"]
    for name, flags in {
        "ca": [],
        "stranger": [],
        "client": signed,
        "server": signed + names,
    }.items():
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        run("openssl", "req", "-x509", *key, *files, *flags, cwd=folder)
    return [
        *("--tls-cert", folder / "server.pem", "--tls-key", folder / "server.key"),
        *("--token-file", folder / "write", "--read-token-file", folder / "read"),
    ]


def tls_context(folder, identity=None):
    context = ssl.create_default_context(cafile=folder / "ca.pem")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if identity:
        context.load_cert_chain(folder / f"{identity}.pem", folder / f"{identity}.key")
    return context


@contextlib.contextmanager
def browse(url, token=None):
    """The page in headless Chromium. A script's error or a request to elsewhere fails."""
    host = url.split("/")[2].rpartition(":")[0]
    flags = [f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {host}", "--no-proxy-server"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium", args=flags)
        page = browser.new_page(
            viewport={"width": 1140, "height": 800},
            ignore_https_errors=True,
            http_credentials={"username": "", "password": token} if token else None,
        )
        page.set_default_timeout(100_000)
        faults = []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        page.goto(url)
        yield page
        browser.close()
    assert not faults
