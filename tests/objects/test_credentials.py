"""Finds credentials where the clouds' own tools do, renews them, and keeps them secret."""

import base64
import json
import shutil
import urllib.parse

import pytest
from fake_bucket import FakeBucket
from fault_proxy import LoopbackServer, Reply, refusal
from object_servers import KEY, SECRET, Minio
from programs import run
from service import Job, cli, make_credentials


@pytest.fixture
def no_keys(minio, bucket, monkeypatch, tmp_path):
    """Returns the AWS config file, which is the only source of settings that is left."""
    minio.write(bucket / "file", b"")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return tmp_path / "config"


def test_keys_may_have_the_line_ends_of_a_windows_file(bucket, minio, monkeypatch):
    minio.write(bucket / "file", b"")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET + "\r")
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint + "/\r")
    cli("ls", bucket)


def test_a_profile_gives_the_keys_and_the_endpoint(minio, bucket, no_keys, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "lab")
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
    assert "profile 'lab' is in neither" in cli("ls", bucket, status=1).stderr
    no_keys.write_text("[profile lab]\nsso_session = company\n")
    assert "sso_session" in cli("ls", bucket, status=5).stderr
    printed = json.dumps({"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET})
    no_keys.write_text(f"[profile lab]\ncredential_process = echo '{printed}'\n")
    cli("ls", bucket)
    no_keys.write_text(
        f"[profile lab]\r\naws_access_key_id = {KEY}\r\naws_secret_access_key = {SECRET}\r\n"
        f"services = own\r\n[services own]\r\ns3 =\r\n  endpoint_url = {minio.endpoint}\r\n"
    )
    # If the profile's endpoint were ignored, the request would end at this closed port, not at AWS.
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")
    for name in ("HTTPS_PROXY", "https_proxy"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    cli("ls", bucket)


@pytest.mark.parametrize(
    ("name", "option", "address"),
    [
        ("plain", "", "https://plain.s3.eu-west-1.amazonaws.com"),
        ("has.dots", "", "https://s3.eu-west-1.amazonaws.com"),
        ("plain", "FIPS", "https://plain.s3-fips.eu-west-1.amazonaws.com"),
        ("plain", "DUALSTACK", "https://plain.s3.dualstack.eu-west-1.amazonaws.com"),
    ],
)
def test_aws_itself_is_addressed_by_region(name, option, address, bucket, monkeypatch):
    """Every request goes to a proxy on loopback, which refuses it."""
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv(f"AWS_USE_{option}_ENDPOINT", "true")
    monkeypatch.setenv("SHARDKEEP_STORAGE_PATIENCE", "0")
    for variable in ("AWS_ENDPOINT_URL", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(variable)
    with LoopbackServer(lambda _: Reply(403)) as web:
        for variable in ("HTTPS_PROXY", "https_proxy"):
            monkeypatch.setenv(variable, web.endpoint)
        assert f" at {address}: " in cli("ls", f"s3://{name}/run", status=1).stderr
    assert {(one.method, one.target) for one in web.requests} == {("CONNECT", f"{address[8:]}:443")}


def test_a_containers_credentials_may_expire_during_a_save(
    bucket, proxy, no_keys, deploy, monkeypatch
):
    current, seen = ["first-token"], set()

    def give(request):
        assert request.headers["authorization"] == "of-the-container"
        fields = {"AccessKeyId": KEY, "SecretAccessKey": SECRET, "Token": current[0]}
        return Reply(200, json.dumps(fields | {"Expiration": "2100-01-01T00:00:00Z"}).encode())

    def check(request):
        if "partNumber" in request.query:
            current[0] = "second-token"
        seen.add(token := request.headers["x-amz-security-token"])
        if token != current[0]:
            return refusal(400, "ExpiredToken", Token=token)
        return fake.answer(request)

    # MinIO takes only the tokens that it has issued, so the requests end in the fake.
    with LoopbackServer(give) as source, FakeBucket(is_google=False) as fake:
        fake.honours_conditions = True
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{source.endpoint}/role")
        monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", "of-the-container")
        proxy.choose = check
        service = deploy(bucket)
        with Job(2) as job:
            job.save(bucket, 1)
            assert job.do("load", bucket / "step-1") == "loaded"
            proxy.choose = lambda request: refusal(403, "AccessDenied", Token="second-token")
            assert "AccessDenied" in job.do("save", bucket / "step-2")
        service.stop()
    assert seen == {"first-token", "second-token"}
    kept = [service.log.read_bytes(), *(path.read_bytes() for path in service.catalog.iterdir())]
    kept += [data for data, _, _ in fake.objects.values()]
    assert b"AccessDenied" in kept[0]
    assert not any(secret in data for data in kept for secret in (SECRET.encode(), b"-token"))


def test_a_private_authority_is_trusted_only_when_it_is_named(
    tmp_path, point_at, monkeypatch, deploy
):
    make_credentials(tmp_path)
    (tmp_path / "minio/certs").mkdir(parents=True)
    shutil.copy(tmp_path / "server.pem", tmp_path / "minio/certs/public.crt")
    shutil.copy(tmp_path / "server.key", tmp_path / "minio/certs/private.key")
    with Minio(tmp_path / "minio", tmp_path / "ca.pem") as server:
        point_at(server.endpoint)
        monkeypatch.setenv("SHARDKEEP_STORAGE_PATIENCE", "0.5")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "stranger.pem"))
        assert "AWS_CA_BUNDLE" in cli("ls", "s3://bucket", status=1).stderr
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "absent.pem"))
        assert "absent.pem" in cli("ls", "s3://bucket", status=1).stderr
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        monkeypatch.delenv("SHARDKEEP_STORAGE_PATIENCE")
        deploy(folder := server.new_folder())
        with Job(2) as job:
            job.save(folder, 1)
            assert job.do("load", folder / "step-1") == "loaded"


@pytest.mark.parametrize("kind", ["service_account", "authorized_user"])
def test_googles_files_of_credentials_give_tokens_that_are_renewed(kind, tmp_path, monkeypatch):
    run("openssl", "genrsa", "-out", key := tmp_path / "key.pem", 2048)
    forms = []

    def give(request):
        forms.append(dict(urllib.parse.parse_qsl(request.body.decode())))
        return Reply(
            200, json.dumps({"access_token": f"t{len(forms)}", "expires_in": 3600}).encode()
        )

    with LoopbackServer(give) as tokens, FakeBucket(is_google=True) as fake:
        fake.accepts = lambda authorization: authorization == "Bearer t2"
        fields = {"type": kind, "token_uri": f"{tokens.endpoint}/token", "client_email": "a@b.test"}
        fields |= {"private_key": key.read_text(), "refresh_token": "r/1+2"}
        (tmp_path / "file.json").write_text(json.dumps(fields))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "file.json"))
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", fake.endpoint)
        cli("ls", "gs://bucket")
    assert len(forms) == 2
    if kind == "authorized_user":
        assert forms[0]["refresh_token"] == "r/1+2"
        return
    signed, _, signature = forms[0]["assertion"].rpartition(".")
    claims = json.loads(base64.urlsafe_b64decode(signed.split(".")[1] + "=="))
    assert (claims["iss"], claims["aud"]) == ("a@b.test", fields["token_uri"])
    (tmp_path / "signature").write_bytes(base64.urlsafe_b64decode(signature + "=="))
    run(
        "openssl",
        "dgst",
        "-sha256",
        "-prverify",
        key,
        "-signature",
        tmp_path / "signature",
        input=signed,
    )


def test_a_source_of_credentials_may_fail_once(minio, bucket, no_keys, tmp_path, monkeypatch):
    keys = json.dumps({"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET})
    source = tmp_path / "source"
    source.write_text(f"#!/bin/sh\nmkdir {tmp_path}/tried && exit 1\necho '{keys}'\n")
    source.chmod(0o700)
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {source}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    cli("retention", bucket / "new", "--keep-last", "3")
    assert (tmp_path / "tried").exists()
    assert minio.objects(bucket / "new")
