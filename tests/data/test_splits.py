import numpy as np
import pytest

from tunekit.data.folds import folds_for
from tunekit.data.formats.listing import base_table
from tunekit.data.splits import hold_out, link, partition
from tunekit.spec.sections import SplitSettings


def split(labels, units, seed=0):
    return hold_out(np.array(labels), np.array(units), 0.2, np.random.default_rng(seed))


def test_each_class_gives_its_share_and_keeps_some():
    labels = np.repeat([0, 1, 2, 3], [100, 10, 2, 1])
    held = split(labels, range(113))
    assert np.bincount(labels[held], minlength=4).tolist() == [20, 2, 1, 0]
    assert np.array_equal(held, split(labels, range(113)))
    assert not np.array_equal(held, split(labels, range(113), seed=1))


@pytest.mark.parametrize("seed", range(5))
def test_units_stay_whole_and_shares_stay_near(seed):
    rng = np.random.default_rng(seed)
    labels, units = rng.integers(3, size=1500), rng.integers(100, size=1500)
    held = split(labels, units, seed)
    assert not set(units[held]) & set(units[~held])
    assert np.bincount(labels[held]) / np.bincount(labels) == pytest.approx([0.2] * 3, abs=0.04)


def test_two_large_units_a_class_still_give_a_split():
    labels, units = np.repeat([0, 1], 20), np.repeat([0, 1, 2, 3], 10)
    assert np.bincount(labels[split(labels, units)]).tolist() == [10, 10]


def test_links_are_transitive():
    units = link(np.array([1, 1, 2, 2, 3, 4]), np.array([9, 8, 8, 7, 7, 6]))
    assert units.tolist() == [0, 0, 0, 0, 0, 5]


def parted(names, given=None):
    table, rows = base_table(names, given or [None] * len(names), None), np.arange(len(names))
    return partition(table, rows >= 0, rows * 0, rows, SplitSettings(test_fraction=0.1), seed=0)


def test_roboflows_copies_stay_together_in_splits_and_folds():
    found = parted([f"train/{n // 3}_jpg.rf.{n:032x}.jpg" for n in range(90)])
    folds = folds_for(5, found, np.zeros(90, int), seed=0)
    assert [len(rows) for rows in found.splits.values()] == [63, 18, 9]
    assert all((np.bincount(rows // 3) % 3 == 0).all() for rows in found.splits.values())
    assert (folds.reshape(30, 3) == folds[::3, None]).all()
    assert found.notes[0].startswith("90 images are Roboflow's copies of 30")


def test_what_counts_as_a_copy():
    copies = ["train/a/1_jpg.rf.ab.jpg", "valid/a/1_jpg.rf.cd_jpg.rf.ef.jpg"]
    others = ["train/b/1_jpg.rf.01.jpg", "train/a/1_png.rf.23.jpg", "a.rf.b/1.jpg", "a.rf.b/2.jpg"]
    generic = [f"train/a/image_jpg.rf.{number}.jpg" for number in range(51)]
    assert parted(copies + others + generic).units.tolist() == [0, 0, *range(2, 57)]


def test_copies_across_the_datas_own_splits_are_leaks_and_stay():
    given = ["train"] * 20 + ["val"] * 4
    found = parted([f"{s}/{n % 22}_jpg.rf.{n}.jpg" for n, s in enumerate(given)], given)
    assert found.splits["val"].tolist() == [20, 21, 22, 23] and found.leaks["val"] == 2


def test_an_export_without_copies_is_split_like_any_folder():
    plain = parted([f"{number}.jpg" for number in range(40)])
    export = parted([f"{number}_jpg.rf.ab.jpg" for number in range(40)])
    assert all(map(np.array_equal, plain.splits.values(), export.splits.values()))
    assert not export.notes
