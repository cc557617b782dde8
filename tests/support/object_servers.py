"""Runs real S3 servers on loopback, with dummy keys."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import time

import botocore.config
import botocore.exceptions
import botocore.session
from programs import REPO

TOOLS = REPO / "build-servers/bin"
KEY, SECRET = "dummy-key", "dummy-secret-of-the-tests"
BUCKET = "bucket"
TOMBSTONE_BYTES = 57


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for one in sockets:
            one.bind(("127.0.0.1", 0))
        return [one.getsockname()[1] for one in sockets]


def settings_for(endpoint):
    """Returns variables with which no tool reads the user's files or looks beyond `endpoint`."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "*",
        "no_proxy": "*",
    }


class Url(str):
    def __truediv__(self, name):
        return Url(f"{self}/{name}")

    @property
    def key(self):
        return self.split("/", 3)[3]


class Server:
    """Has one bucket. `start` may be called again after `kill`."""

    def __init__(self, folder, ca_file=None):
        self.folder, self.ports = folder, free_ports(8)
        self.endpoint = f"{'https' if ca_file else 'http'}://127.0.0.1:{self.ports[0]}"
        config = botocore.config.Config(retries={"max_attempts": 0}, proxies={}, read_timeout=20)
        self.client = botocore.session.Session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=config,
            verify=ca_file and str(ca_file),
        )
        self.start()

    def start(self):
        command, variables = self.command()
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                command,
                env={"HOME": str(self.folder)} | variables,
                stdout=log,
                stderr=log,
                cwd=self.folder,
            )
        deadline = time.monotonic() + 100
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise AssertionError((self.folder / "log").read_text()[-3000:])
            time.sleep(0.1)

    def _is_ready(self):
        try:
            with contextlib.suppress(self.client.exceptions.BucketAlreadyOwnedByYou):
                if not self.client.list_buckets()["Buckets"]:
                    self.client.create_bucket(Bucket=BUCKET)
            self.client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready" * 1000)
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return False
        return True

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()

    def new_folder(self):
        return Url(f"s3://{BUCKET}/{secrets.token_hex(4)}")

    def objects(self, folder):
        """Returns the size of each object under `folder`, by its name there."""
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=BUCKET, Prefix=f"{folder.key}/"
        )
        found = [one for page in pages for one in page.get("Contents", [])]
        return {one["Key"][len(folder.key) + 1 :]: one["Size"] for one in found}

    def uploads(self, folder):
        found = self.client.list_multipart_uploads(Bucket=BUCKET).get("Uploads", [])
        return [one["Key"] for one in found if one["Key"].startswith(f"{folder.key}/")]

    def read(self, url):
        return self.client.get_object(Bucket=BUCKET, Key=url.key)["Body"].read()

    def write(self, url, data):
        self.client.put_object(Bucket=BUCKET, Key=url.key, Body=data)

    def delete(self, folder):
        for name in self.objects(folder):
            self.client.delete_object(Bucket=BUCKET, Key=f"{folder.key}/{name}")


class Minio(Server):
    """It serves TLS if `folder`/certs has public.crt and private.key."""

    def command(self):
        address = f"127.0.0.1:{self.ports[0]}"
        flags = ["--quiet", "--address", address, "--certs-dir", self.folder / "certs"]
        variables = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
        variables |= {
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_SITE_REGION": "us-east-1",
        }
        return [TOOLS / "minio", "server", *flags, self.folder / "data"], variables


class Seaweed(Server):
    def command(self):
        user = {"name": "test", "actions": ["Admin", "Read", "Write", "List"]}
        user["credentials"] = [{"accessKey": KEY, "secretKey": SECRET}]
        (self.folder / "users.json").write_text(json.dumps({"identities": [user]}))
        names = [
            f"{part}.port{kind}"
            for part in ("s3", "master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        flags = [f"-{name}={port}" for name, port in zip(names, self.ports, strict=True)]
        flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-dir=."]
        flags += ["-s3", "-s3.config=users.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
        flags += ["-master.electionTimeout=1s", "-master.volumeSizeLimitMB=1024", "-volume.max=64"]
        return [TOOLS / "weed", "server", *flags], {}
