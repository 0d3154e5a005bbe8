"""The driver takes the cores that it may use, whatever a launcher says about threads."""

import os

import pyarrow as pa
import pytest
from support import own_spec

from tunekit.data.parallel import usable_cores
from tunekit.driver.specs import prepare, read_spec


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux has an affinity")
def test_cores_outside_the_affinity_do_not_count():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(before)])
    try:
        assert usable_cores() == 1
    finally:
        os.sched_setaffinity(0, before)


def test_data_is_prepared_on_all_usable_cores_and_arrow_is_left_as_it_was(monkeypatch):
    before = pa.cpu_count()
    monkeypatch.setattr("loky.cpu_count", lambda: before + 3)
    monkeypatch.setattr("tunekit.adapters.preparation.prepare", lambda _: pa.cpu_count())
    assert prepare(read_spec(own_spec("plain"))) == before + 3
    assert pa.cpu_count() == before
