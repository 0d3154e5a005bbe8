from contextlib import closing

import pytest

from tunekit.engine.child import Child


@pytest.fixture(scope="module")
def child():
    """One host serves a module's tests, since each job is a fresh fork of it."""
    with closing(Child()) as child:
        yield child
