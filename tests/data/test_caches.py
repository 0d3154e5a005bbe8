import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import torch
from support.images import picture

from tunekit.data.cache import cached_table
from tunekit.data.features import FeatureTable
from tunekit.data.store import ImageStore, Listing

CPU = torch.device("cpu")


def store_of(images, folder, side=16):
    files = [folder / f"{number}.png" for number in range(len(images))]
    for image, file in zip(images, files, strict=True):
        if not file.exists():
            image.save(file)
    listing = Listing(pa.table({"name": [file.name for file in files]}), lambda: files, files)
    return ImageStore(listing, side, folder / "cache")


def squares(store, rows, shift=0.5):
    out = np.empty((len(rows), store.side, store.side, 3), np.uint8)
    store.squares(np.array(rows), [shift] * len(rows), out)
    return out


def test_the_store_gives_squares_of_any_row(tmp_path):
    images = [picture("red", number, (12, 8)) for number in range(300)]
    store = store_of([*images, picture("red", 0, (4, 4)).convert("L")], tmp_path)
    assert store.side == 8
    assert np.array_equal(squares(store, [299, 3])[0], np.array(images[299])[:, 2:10])
    assert np.array_equal(squares(store, [3], shift=1)[0], np.array(images[3])[:, 4:])
    assert np.ptp(squares(store, [300])[0], axis=2).max() == 0


def test_the_store_is_decoded_once_and_again_when_a_file_changes(tmp_path, caplog):
    caplog.set_level("INFO")
    images = [picture("red", 0), picture("red", 1)]
    first = store_of(images, tmp_path)
    store_of(images, tmp_path)
    assert caplog.text.count("Decoding") == 1
    picture("blue", 0, (30, 30)).save(tmp_path / "1.png")
    assert (store_of(images, tmp_path).digests == first.digests).tolist() == [True, False]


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

    def compute(batch):
        both_at_work.wait()
        computed.extend(batch)
        return torch.from_numpy(batch).to(torch.bfloat16)[:, None].expand(-1, 3)

    with ThreadPoolExecutor(2) as pool:
        tables = list(pool.map(lambda _: FeatureTable(tmp_path, rows, compute, CPU), range(2)))
    assert sorted(computed) == rows.tolist()
    for table in tables:
        assert table.take(np.array([510, 4])).tolist() == [[510] * 3, [4] * 3]
