import pytest

from tunekit.ledger.folder import SearchFolder


@pytest.fixture
def folder(tmp_path):
    return SearchFolder(tmp_path / "search")
