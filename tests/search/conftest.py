import pytest


@pytest.fixture(autouse=True)
def on_shared_ray(shared_ray, fork_servers):
    """These tests run whole searches through `tunekit.search`, on one Ray."""
