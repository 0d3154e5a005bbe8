import pytest


@pytest.fixture(autouse=True)
def on_shared_ray(shared_ray, fork_servers):
    """These tests run whole searches through `tunekit.search`, on one Ray."""


@pytest.fixture(autouse=True)
def blank_charts(monkeypatch):
    """Charts take most of a report's time. A module that wants them overrides this fixture."""
    for chart in ("against_score", "curves", "progress", "seeds", "timeline", "trade_off"):
        monkeypatch.setattr(f"tunekit.report.charts.{chart}", lambda *_: b"<svg/>")
