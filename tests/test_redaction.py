from pathlib import Path
from urllib.parse import quote

import pytest
from support import own_spec

import tunekit
from tunekit.redaction import RedactedLog, Redactor, without_secrets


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


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_log_never_holds_a_secret_however_it_arrives(monkeypatch, size):
    monkeypatch.setenv("HUB_TOKEN", "hub-täken")
    env = {"PHRASE": "open sesame", "DEBUG": "1", "PYTHONPATH": "/some/where"}
    log = RedactedLog(Path("log"), Redactor(env))
    output = "first hub-täken\n".encode() + b"\xff 1 open sesame /some/where db://a:b@host"
    expected = b"first *********\n\xff 1 *********** /some/where db://****host"
    Path("log").touch()
    for start in range(0, len(output), size):
        log.write(output[start : start + size])
        assert expected.startswith(Path("log").read_bytes())
    log.close()
    assert Path("log").read_bytes() == expected


def test_a_line_without_end_is_written_in_parts_that_split_no_secret():
    log = RedactedLog(Path("log"), Redactor({"PHRASE": "open sesame"}))
    output = b"open sesame " * 20_000
    for start in range(0, len(output), 1001):
        log.write(output[start : start + 1001])
    assert Path("log").stat().st_size > len(output) / 2
    log.close()
    assert Path("log").read_bytes() == b"*********** " * 20_000


@pytest.mark.parametrize(
    ("name", "is_secret"),
    [
        *[
            (name, True)
            for name in ("DB_PASS", "GH_PAT", "OPENAI_APIKEY", "MYSQL_PWD", "PGPASSWORD")
        ],
        *[(name, False) for name in ("PWD", "DATA_PATH", "TOKENIZERS_PARALLELISM", "PASSES")],
    ],
)
def test_a_variable_is_a_secret_by_its_name(monkeypatch, name, is_secret):
    monkeypatch.setenv(name, "hunter2")
    assert Redactor({})("a hunter2") == ("a *******" if is_secret else "a hunter2")


def test_a_secret_is_found_with_escapes_and_line_by_line():
    secret = "first line\nsecond \\ line"
    redacted = Redactor({"PEM": secret})(f"{secret!r} {secret.splitlines()[1]} {quote(secret)}")
    assert set(redacted) == set("*' ")


@pytest.mark.parametrize("uri", ["postgresql://me:sesame@host/db", "https://sesame@host/repo"])
def test_a_password_in_the_space_is_refused(uri):
    with pytest.raises(tunekit.SpecError, match="holds a password") as refusal:
        tunekit.search(own_spec("plain", {"database": uri}))
    assert "sesame" not in str(refusal.value)
