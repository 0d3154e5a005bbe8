import numpy as np
import pytest

from tunekit.data.splits import hold_out, link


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
