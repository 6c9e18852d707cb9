"""What a bucket's failures are called. The real boto3 talks to a stand-in on loopback."""

import datetime
import ipaddress
import os
import socket
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from botocore.config import Config
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pbtune.errors import OutageError, RefusedAccessError, StorageError
from pbtune.store import bucket
from pbtune.store.bucket_errors import explaining
from pbtune.store.locations import open_storage


@pytest.fixture(autouse=True)
def credentials(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_") or name == "REQUESTS_CA_BUNDLE"]:
        monkeypatch.delenv(name)
    own = {"ACCESS_KEY_ID": "AKIAKEY", "SECRET_ACCESS_KEY": "secret", "DEFAULT_REGION": "us-east-1"}
    own |= {"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": str(tmp_path / "config")}
    for name, value in own.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(bucket, "_CONFIG", Config(retries={"total_max_attempts": 1}))


@pytest.fixture
def read_from(monkeypatch):
    """Reads a file from a server that answers with `status` and `code`, and returns the error."""

    def read(status=200, code="", tls=None):
        with serving(status, code, tls) as port:
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"{'https' if tls else 'http'}://127.0.0.1:{port}")
            with pytest.raises(StorageError) as caught:
                open_storage("s3://studies/runs").read("file")
        assert str(caught.value).startswith("cannot read s3://studies/runs/file: ")
        assert "AKIAKEY" not in str(caught.value)
        return caught.value

    return read


@contextmanager
def serving(status, code, tls):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            if status == 200:  # bytes that are no TLS record, in the middle of the body
                socket.socket.send(self.connection, b"not encrypted")
            else:
                self.wfile.write(f"<Error><Code>{code}</Code><Message>for AKIAKEY</Message></Error>".encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.fixture
def certificate(tmp_path):
    """A file with a key, and a certificate for loopback that it has signed itself."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=stand-in"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    signed, pem = builder.add_extension(host, critical=False).sign(key, hashes.SHA256()), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path / "server.pem").write_bytes(private + signed.public_bytes(pem))
    return path


@pytest.mark.parametrize(
    ("status", "code", "kind", "words"),
    [
        (400, "ThrottlingException", OutageError, "fewer requests"),
        (400, "KMS.ThrottlingException", OutageError, "fewer requests"),
        (503, "SlowDown", OutageError, "fewer requests"),
        (500, "InternalError", OutageError, "answers InternalError"),
        (400, "ExpiredToken", RefusedAccessError, "credentials have expired"),
        (403, "RequestTimeTooSkewed", RefusedAccessError, "clock"),
        (403, "AccessDenied", RefusedAccessError, "their rights"),
        (400, "InvalidArgument", StorageError, "answers InvalidArgument"),
    ],
)
def test_an_answer_is_waited_out_or_has_its_own_remedy(read_from, status, code, kind, words):
    error = read_from(status, code)
    assert (type(error), words in str(error)) == (kind, True), error


def test_an_untrusted_certificate_is_no_outage_and_a_broken_connection_is(read_from, certificate, monkeypatch):
    error = read_from(tls=certificate)
    assert (type(error), "is not trusted" in str(error)) == (RefusedAccessError, True), error
    monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate.with_name("absent.pem")))
    assert "check AWS_CA_BUNDLE" in str(read_from(tls=certificate))
    monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
    error = read_from(tls=certificate)
    assert (type(error), "broke off" in str(error)) == (OutageError, True), error


EXPIRED = '{"Version": 1, "AccessKeyId": "AKIAKEY", "SecretAccessKey": "s", "Expiration": "2001-01-01T00:00:00Z"}'
LOGIN = "sso_start_url = http://127.0.0.1:9\nsso_region = us-east-1\nsso_account_id = 1\nsso_role_name = r"


@pytest.mark.parametrize(
    ("profile", "words"),
    [(f"credential_process = echo '{EXPIRED}'", "credentials have expired"), (LOGIN, "aws sso login")],
    ids=["process", "login"],
)
def test_credentials_that_cannot_be_renewed_are_no_outage(read_from, monkeypatch, tmp_path, profile, words):
    (tmp_path / "config").write_text(f"[default]\n{profile}\n")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    error = read_from(500)
    assert (type(error), words in str(error)) == (RefusedAccessError, True), error


def test_a_file_that_is_replaced_during_its_download_is_fetched_again_and_other_errors_stay_themselves():
    with pytest.raises(OutageError, match="changed meanwhile"), explaining("cannot read"):
        raise type("S3DownloadFailedError", (Exception,), {})
    with pytest.raises(RuntimeError, match="a bug"), explaining("cannot read"):
        raise RuntimeError("a bug")
