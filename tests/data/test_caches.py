import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import torch

from tunekit.data.cache import cached_table
from tunekit.models.feature_cache import FeatureTable, cached_features

CPU = torch.device("cpu")


def test_opening_a_table_copies_nothing_and_a_truncated_one_is_rebuilt(tmp_path):
    def build():
        yield pa.record_batch({"n": np.arange(10**6)})

    file = tmp_path / "table.arrow"
    cached_table(file, build)
    before = pa.total_allocated_bytes()
    table = cached_table(file, build)
    assert pa.total_allocated_bytes() - before < table.nbytes / 100
    del table
    file.write_bytes(file.read_bytes()[:1000])
    assert cached_table(file, build)["n"][-1].as_py() == 10**6 - 1


def test_a_build_that_fails_publishes_nothing(tmp_path):
    def build():
        yield pa.record_batch({"n": [1]})
        raise OSError

    with pytest.raises(OSError):
        cached_table(tmp_path / "table.arrow", build)
    assert [file.name for file in tmp_path.iterdir() if file.suffix != ".lock"] == []


def test_trials_that_start_together_share_the_work_on_features(tmp_path):
    rows, computed = np.arange(0, 512, 2), []
    both_at_work = threading.Barrier(2, timeout=30)

    def compute(batches):
        [batch] = batches
        both_at_work.wait()
        computed.extend(batch)
        yield torch.from_numpy(batch).to(torch.bfloat16)[:, None].expand(-1, 3)

    with ThreadPoolExecutor(2) as pool:
        tables = list(pool.map(lambda _: FeatureTable(tmp_path, rows, compute, CPU), range(2)))
    assert sorted(computed) == rows.tolist()
    for table in tables:
        assert table.take(np.array([510, 4])).tolist() == [[510] * 3, [4] * 3]


@pytest.mark.parametrize(("stored", "cached"), [(5000, True), (9500, False)])
def test_features_never_push_out_the_images_that_they_are_of(tmp_path, monkeypatch, stored, cached):
    monkeypatch.setenv("TUNEKIT_CACHE_LIMIT", "10kB")
    for name, size in [("source", stored), ("newer", 4500)]:
        (tmp_path / "images" / name).mkdir(parents=True)
        (tmp_path / "images" / name / "images.arrow").write_bytes(bytes(size))
    source = tmp_path / "images/source"
    os.utime(source, (0, 0))

    def compute(batches):
        return (torch.zeros(len(batch), 25) for batch in batches)

    table = cached_features(tmp_path / "features/key", source, np.arange(10), 10, compute, CPU)
    assert (table is not None) == cached and source.exists()
