import uuid

import pytest
from support import ROOT, own_spec
from support.commands import wait_for
from support.metadata_service import metadata_service
from support.replay import opening

from tunekit.contract import Job
from tunekit.driver.retries import RetryPolicy
from tunekit.driver.specs import read_spec
from tunekit.engine import spot
from tunekit.engine.job_source import PROCESS_DIED
from tunekit.ledger.state import SearchState


@pytest.fixture
def service():
    with metadata_service() as service:
        yield service


def test_nothing_is_asked_unless_the_node_names_an_endpoint(monkeypatch):
    monkeypatch.delenv(spot.ENDPOINT_VARIABLE, raising=False)
    monkeypatch.setattr(spot, "has_notice", lambda _: pytest.fail("it asked"))
    assert spot.watch_for_notice(uuid.uuid4().hex) is None


def test_only_the_aws_file_names_an_endpoint():
    files = [ROOT / "cluster.yaml", *(ROOT / "cluster").rglob("*.*")]
    assert [f.name for f in files if spot.ENDPOINT_VARIABLE in f.read_text()] == ["cluster.yaml"]


def test_the_file_appears_with_the_notice(service, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv(spot.ENDPOINT_VARIABLE, service.url)
    monkeypatch.setattr(spot, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    file = spot.watch_for_notice(uuid.uuid4().hex)
    assert not file.exists()
    service.status = 200
    wait_for(file.exists)
    assert spot.watch_for_notice(uuid.uuid4().hex).exists()  # A new actor knows before its job.
    assert not caplog.text


def test_a_proxy_is_not_asked(service, monkeypatch):
    service.status = 200
    with metadata_service() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert spot.has_notice(service.url)


def test_a_failure_is_no_notice_and_is_logged_once(service, caplog):
    service.status = 500
    for endpoint in 2 * [service.url, f"{service.url}/elsewhere", "no URL"]:
        assert not spot.has_notice(endpoint)
    assert caplog.text.count("gives no spot notices") == 3


def test_notices_never_count_against_a_trial():
    state = SearchState(opening(read_spec(own_spec("Curve")), True))
    retries, job = RetryPolicy(state, "auto", 0), Job(trial=0, params={}, seed=0, start=0, stop=1)
    assert all(retries.count_loss(job, spot.SPOT_NOTICE) for _ in range(20))
    assert [retries.count_loss(job, PROCESS_DIED) for _ in range(3)] == [True, True, False]
