import os

import numpy as np
import pyarrow as pa
import pytest
import torch
from support.images import picture

from tunekit.data import store as store_module
from tunekit.data.batches import ImageLoader
from tunekit.data.cache import evict_for, lock_for, staged
from tunekit.data.formats.listing import ImageListing
from tunekit.data.store import ImageStore
from tunekit.errors import UserError


def store_of(images, folder, side=16, name="set", suffix="png"):
    files = [folder / f"{name}{number}.{suffix}" for number in range(len(images))]
    for image, file in zip(images, files, strict=True):
        if not file.exists():
            image.save(file)
    table = pa.table({"name": [file.name for file in files]})
    listing = ImageListing(table=table, files=files, images=lambda: files)
    return ImageStore.of(listing, side, folder / "cache")


def squares(store, *batches):
    loader = ImageLoader(store, store.side, torch.device("cpu"))
    return torch.cat(list(loader.images(map(np.array, batches)))).permute(0, 2, 3, 1).numpy()


def test_the_store_gives_the_middle_square_of_any_row(tmp_path):
    images = [picture("red", number, (12, 8)) for number in range(300)]
    store = store_of([*images, picture("red", 0, (4, 4)).convert("L")], tmp_path)
    assert store.side == 8
    assert np.array_equal(squares(store, [299, 3])[0], np.array(images[299])[:, 2:10])
    assert np.ptp(squares(store, [300])[0], axis=2).max() == 0


def test_the_store_is_decoded_once_and_again_when_a_file_changes(tmp_path, caplog):
    caplog.set_level("DEBUG", "tunekit")
    images = [picture("red", 0), picture("red", 1)]
    first = store_of(images, tmp_path)
    store_of(images, tmp_path)
    assert caplog.text.count("Decoding") == 1 and caplog.records[1].progress == (2, 2)
    picture("blue", 0, (30, 30)).save(tmp_path / "set1.png")
    assert (store_of(images, tmp_path).digests() == first.digests()).tolist() == [True, False]


def test_processes_build_what_threads_build(tmp_path, monkeypatch):
    images = [picture("red", number) for number in range(600)]
    threaded = store_of(images, tmp_path)
    monkeypatch.setattr(store_module, "_ROWS_WORTH_PROCESSES", 0)
    assert store_of(images, tmp_path, name="again").table.equals(threaded.table)


def test_what_is_too_large_to_store_decoded_stays_encoded_and_reads_the_same(tmp_path, monkeypatch):
    images = [picture("red", number, (8, 6)).resize((160, 120)) for number in range(40)]
    decoded = store_of(images, tmp_path, 100, suffix="jpg")
    monkeypatch.setenv("TUNEKIT_CACHE_LIMIT", "1MB")
    encoded = store_of(images, tmp_path, 100, name="large", suffix="jpg")
    assert encoded.is_encoded and encoded.table.nbytes < decoded.table.nbytes / 5
    batches = np.random.default_rng(0).permutation(40).reshape(10, 4)
    assert np.array_equal(squares(encoded, *batches), squares(decoded, *batches))
    assert np.array_equal(encoded.digests(), decoded.digests())
    monkeypatch.setenv("TUNEKIT_CACHE_LIMIT", "10kB")
    with pytest.raises(UserError, match="raise TUNEKIT_CACHE_LIMIT"):
        store_of(images, tmp_path, 100, name="larger", suffix="jpg")


def test_the_least_recently_used_entry_goes_first(tmp_path, monkeypatch):
    images = [picture("red", number, (16, 16)) for number in range(100)]
    monkeypatch.setenv("TUNEKIT_CACHE_LIMIT", "270kB")
    a, b, c = (store_of(images, tmp_path, name=name) for name in "abc")
    for age, store in enumerate([a, b, c]):
        os.utime(store.entry, (age, age))
    store_of(images, tmp_path, name="a")
    d = store_of(images, tmp_path, name="d")
    assert [store.entry.exists() for store in (a, b, c, d)] == [True, False, True, True]
    assert np.array_equal(squares(b, [7]), squares(a, [7]))


def test_a_limit_that_is_no_size_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEKIT_CACHE_LIMIT", "plenty")
    with pytest.raises(UserError, match="such as 20GB"):
        store_of([picture("red", 0)], tmp_path)


def test_an_entry_that_is_being_built_is_not_evicted(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEKIT_CACHE_LIMIT", "1kB")
    file, newcomer = tmp_path / "images/busy/images.arrow", tmp_path / "images/new"
    with staged(file) as draft:
        draft.write_bytes(bytes(2000))
        with lock_for(file):
            evict_for(newcomer, 1)
        assert draft.exists()
    evict_for(newcomer, 1)
    assert not file.parent.exists()
