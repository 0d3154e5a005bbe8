"""Which searches count as having the same test split, and where they are looked for."""

from pathlib import Path

import numpy as np

from tunekit.data.membership import Membership
from tunekit.data.storage import Storage
from tunekit.driver import holdout
from tunekit.ledger.storage.folders import StoredFolder


def key(rows, seed=0, test_fraction=0):
    data = {"path": "/photos", "test_fraction": test_fraction}
    splits = {"train": np.arange(4, rows), "val": np.arange(3, 4), "test": np.arange(3)}
    membership = Membership.of(np.arange(rows), splits)
    return holdout.holdout_key({"data": data, "search": {"seed": seed}}, membership)


def test_a_given_test_split_stays_the_same_and_a_drawn_one_goes_by_its_seed():
    assert key(10) == key(11, seed=1)
    assert key(10, test_fraction=0.3) != key(10, seed=1, test_fraction=0.3)


def test_other_buckets_are_never_listed(monkeypatch):
    asked = []
    monkeypatch.setattr(holdout, "places_in", lambda parent: asked.append(parent) or [])
    for uri in ("s3://key:secret@bucket", "s3://bucket/", "s3://bucket/search"):
        holdout.uses_beside([StoredFolder(Path("copy"), Storage(uri))], "key", "id")
    assert asked == ["s3://bucket/"]
