from contextlib import closing

import pytest

from tunekit.engine.host_client import HostClient
from tunekit.ledger.folder import SearchFolder


@pytest.fixture(scope="module")
def host():
    """One host serves a module's tests, since each job is a fresh fork of it."""
    with closing(HostClient()) as host:
        yield host


@pytest.fixture
def folder(tmp_path):
    return SearchFolder(tmp_path / "search")
