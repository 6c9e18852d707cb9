"""SeaweedFS's S3 on loopback, behind a proxy that can cut it off."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress

import boto3
import pytest

from tests.stack.services import kill_tree, reserved_port, wait_for


class Proxy:
    """While `down`, it drops every connection. While `deaf`, requests still arrive, and their answers are lost."""

    def __init__(self, port):
        self.down = self.deaf = False
        self.cuts_at = b""  # a request ends just before these bytes
        self.dropped, self._target, self._listener = 0, port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", self._target))
                for source, target in ((client, server), (server, client)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass, args=(source, target, source is server), daemon=True).start()

    def _pass(self, source, target, is_answer):
        with suppress(OSError), source:
            while part := source.recv(1 << 16):
                if (
                    self.down
                    or (self.cuts_at and self.cuts_at in part and not is_answer)
                    or (self.deaf and is_answer and not part.startswith(b"HTTP/1.1 100"))
                ):
                    self.dropped += 1
                    target.sendall(part.partition(self.cuts_at)[0] if self.cuts_at else b"")
                    break
                target.sendall(part)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


class BucketServer:
    def __init__(self, port):
        self.proxy, self.secret = Proxy(port), secrets.token_hex(20)
        self.environment = {
            "AWS_ACCESS_KEY_ID": "AKIA" + secrets.token_hex(8).upper(),
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.proxy.port}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def objects(self):
        """The content of each, by its key."""
        client = boto3.session.Session().client("s3")
        pages = client.get_paginator("list_objects_v2").paginate(Bucket="studies")
        keys = [each["Key"] for page in pages for each in page.get("Contents", ())]
        return {key: client.get_object(Bucket="studies", Key=key)["Body"].read() for key in keys}


@contextmanager
def bucket_server():
    """It has the bucket `studies`, and this process has its AWS_* variables meanwhile."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    ports = {f"{part}.port{kind}": reserved_port() for part in ("master", "volume", "filer", "s3") for kind in _KINDS}
    server = BucketServer(ports["s3.port"])
    with tempfile.TemporaryDirectory(prefix="weed", dir="/tmp") as home, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        command = ["weed", "server", f"-dir={home}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=50", "-s3"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            wait_for(lambda: _listens(ports["s3.port"]) and _makes_bucket(), "SeaweedFS", process=process)
            yield server
        finally:
            server.proxy.close()
            kill_tree(process)


_KINDS = ("", ".grpc")


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def _makes_bucket():
    client = boto3.session.Session().client("s3")
    with suppress(client.exceptions.ClientError):
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket="studies")
        return client.put_object(Bucket="studies", Key="ready", Body=b"yes")
    return False
