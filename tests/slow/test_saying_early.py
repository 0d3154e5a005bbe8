"""What MLflow's server and S3 would refuse or charge for is dealt with before it costs trials."""

import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import pytest
from support import own_spec
from support.clusters import s3_server

import tunekit
from tunekit.data.storage import Storage, local_copy
from tunekit.ledger.storage.folders import folder_at
from tunekit.ledger.storage.manifest import checkpoint_version

pytestmark = pytest.mark.slow

EXPERIMENT = json.dumps({"experiment": {"experiment_id": "7", "lifecycle_stage": "active"}})


class Gateway(BaseHTTPRequestHandler):
    """It gives each method the status and the text that its server's `answers` has for it."""

    def answer(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.logins.append(self.headers["Authorization"])
        self.server.methods.append(self.command)
        status, text = self.server.answers[self.command]
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else text.encode())

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.logins, server.methods = [], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("answers", "remedy"),
    [
        ({"GET": (401, '{"message": "Unauthorized"}')}, "MLFLOW_TRACKING_PASSWORD"),
        ({"GET": (200, EXPERIMENT), "POST": (403, "Permission denied")}, "tracking.experiment"),
        ({"GET": (404, "{}"), "POST": (403, "Permission denied")}, "tracking.experiment"),
    ],
)
def test_a_server_that_refuses_the_runs_is_heard_before_any_trial(gateway, answers, remedy):
    gateway.answers = answers
    spec = own_spec("plain", tracking={"uri": f"http://me:sesame@127.0.0.1:{gateway.server_port}"})
    with pytest.raises(tunekit.UserError, match=remedy) as refusal:
        tunekit.search(spec)
    assert "sesame" not in str(refusal.value) and not Path("runs").exists()
    assert all(login.startswith("Basic") for login in gateway.logins)


@pytest.fixture(scope="module")
def s3():
    with s3_server() as env, pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        with closing(boto3.client("s3")) as client:
            yield client


def keys(s3, prefix):
    return {each["Key"] for each in s3.list_objects_v2(Bucket="bucket", Prefix=prefix)["Contents"]}


@pytest.mark.parametrize("folder", ["my photos #1 é 5%", "my%20photos%20%231%20%C3%A9%205%25"])
def test_a_uri_may_be_written_with_or_without_escapes(s3, tmp_path, folder):
    storage = Storage(f"s3://bucket/{folder}")
    names = {"a b.csv", "a%20b.csv", "why?.csv"}
    for name in names:
        storage.write(name, name.encode())
    assert keys(s3, "my") == {f"my photos #1 é 5%/{name}" for name in names}
    assert local_copy(storage, tmp_path, True).name == "my photos #1 é 5%"
    for name in names:
        assert local_copy(storage / name, tmp_path, False).read_text() == name


def test_a_file_takes_one_request_each_way(s3, gateway, tmp_path):
    content = "x" * 2**23
    gateway.answers = {"HEAD": (200, content), "GET": (200, content), "PUT": (200, "")}
    endpoint = f"127.0.0.1:{gateway.server_port}"
    storage = Storage(f"s3://bucket?region=us-east-1&scheme=http&endpoint_override={endpoint}")
    storage.get("large", tmp_path / "large")
    storage.write("small", b"x")
    assert (tmp_path / "large").read_text() == content
    assert [method for method in gateway.methods if method != "HEAD"] == ["GET", "PUT"]


def unfinished(s3, prefix):
    found = s3.list_multipart_uploads(Bucket="bucket", Prefix=prefix)
    return {each["Key"] for each in found.get("Uploads", ())}


def test_a_driver_aborts_the_uploads_that_were_cut_off_and_no_others(s3):
    checkpoint = checkpoint_version("trials/0003/epoch-1.pt", "000001-0123456789ab")
    others = {f"cut off-2/{checkpoint}", f"cut off/within/{checkpoint}", "cut off/notes.pdf"}
    for key in {f"cut off/{checkpoint}", "cut off/versions/winner/model.pt"} | others:
        s3.create_multipart_upload(Bucket="bucket", Key=key)
    with folder_at("s3://bucket/cut off").held():
        pass
    assert unfinished(s3, "cut off") == others


def test_uploads_that_may_not_be_listed_get_a_warning(s3, monkeypatch, gateway, caplog):
    gateway.answers = {"GET": (403, "<Error><Code>AccessDenied</Code></Error>")}
    with folder_at("s3://bucket/denied").held():
        # pyarrow has its client by now, so this reaches only the listing of uploads.
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{gateway.server_port}")
    assert "AccessDenied" in caplog.text and "s3:ListBucketMultipartUploads" in caplog.text
    assert any(key.endswith(".ended") for key in keys(s3, "denied"))
