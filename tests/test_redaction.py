from pathlib import Path

import pytest
from support import own_spec

import tunekit
from tunekit.redaction import Censor, without_secrets


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("s3://id:a/b+c@bucket/x?region=eu", "s3://bucket/x?region=eu"),
        ("s3://bucket/x?secret_key=abc&region=eu", "s3://bucket/x?region=eu"),
        ("s3://id:123/abc@bucket", "s3://bucket"),
        (
            "https://host/a.whl?X-Amz-Security-Token=t&X-Amz-Signature=s&v=1",
            "https://host/a.whl?v=1",
        ),
        ("abfs://box@account/x?sig=abc&sv=1", "abfs://box@account/x?sv=1"),
        ("git+https://token@host/repo@main", "git+https://host/repo@main"),
        ("http://host:80/me@home", "http://host:80/me@home"),
    ],
)
def test_a_uri_loses_its_secrets_alone(given, shown):
    assert without_secrets(given) == shown


def test_a_log_is_censored_in_place(monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "hub-täken")
    Path("log").write_bytes("first hub-täken\n".encode())
    censor = Censor({"PHRASE": "open sesame", "DEBUG": "1", "PYTHONPATH": "/some/where"})
    end = censor.rewrite(Path("log"))
    with Path("log").open("ab") as log:
        log.write(b"\xff 1 open sesame /some/where db://a:b@host")
    censor.rewrite(Path("log"), end)
    assert (
        Path("log").read_bytes()
        == b"first **********\n\xff 1 *********** /some/where db://****host"
    )


@pytest.mark.parametrize("uri", ["postgresql://me:sesame@host/db", "https://sesame@host/repo"])
def test_a_password_in_the_space_is_refused(uri):
    with pytest.raises(tunekit.SpecError, match="holds a password") as refusal:
        tunekit.search(own_spec("plain", {"database": uri}))
    assert "sesame" not in str(refusal.value)
