from contextlib import closing

import pytest

from tunekit.engine.host_client import HostClient


@pytest.fixture(scope="module")
def child():
    """One host serves a module's tests, since each job is a fresh fork of it."""
    with closing(HostClient()) as child:
        yield child
