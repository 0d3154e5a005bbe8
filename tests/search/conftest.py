import pytest


@pytest.fixture(autouse=True)
def on_shared_ray(shared_ray):
    """These tests run whole searches through `tunekit.search`, on one Ray."""
