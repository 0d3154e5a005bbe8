import pytest


@pytest.fixture(autouse=True)
def on_shared_cache(shared_cache):
    """These tests train on the built-in sample."""
