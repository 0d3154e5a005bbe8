from collections import Counter
from itertools import islice, product

import numpy as np
import pytest
import torch

from tunekit.tasks.active_learning import heuristics
from tunekit.tasks.active_learning.campaign import LabelSchedule
from tunekit.tasks.active_learning.heuristics import (
    batch_bald,
    coreset,
    draw,
    per_item,
    score,
    typicality,
)
from tunekit.tasks.active_learning.metrics import Calibration, Comparison
from tunekit.tasks.active_learning.settings import Drawn, Top

TORN = torch.tensor([[[0.9, 0.1]], [[0.1, 0.9]]])
LEANING = torch.tensor([[[0.7, 0.2, 0.1]], [[0.5, 0.4, 0.1]]])


def random_passes(*shape):
    return (3 * torch.randn(shape, generator=torch.manual_seed(0))).softmax(2)


def first(picks, count):
    return [place for place, _ in islice(picks, count)]


@pytest.mark.parametrize(
    ("name", "passes", "wanted"),
    [
        ("entropy", TORN, 0.693147),
        ("bald", TORN, 0.368064),
        ("variance", TORN, 0.16),
        ("margin", LEANING, 1 + 0.3 - 0.6),
        ("least_confidence", LEANING, 0.4),
        ("bald", torch.tensor([[[1.0, 0.0]], [[1.0, 0.0]]]), 0),
    ],
)
def test_scores_have_their_known_values(name, passes, wanted):
    assert float(score(name, [passes])) == pytest.approx(wanted, abs=1e-6)


@pytest.mark.parametrize("name", ["bald", "entropy", "margin", "least_confidence", "variance"])
def test_pixels_score_as_items_do_however_the_passes_are_grouped(name):
    pixels = random_passes(7, 2, 3, 4, 5)
    as_items = pixels.permute(0, 1, 3, 4, 2).reshape(7, -1, 3)
    found = score(name, pixels.split(3))
    torch.testing.assert_close(found.flatten(), score(name, [as_items]))
    for reduction in ("mean", "sum", "max"):
        wanted = getattr(found.numpy(), reduction)(axis=(1, 2))
        assert per_item(found, reduction).numpy() == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("name", "weights"),
    [("power", [1, 16, 4]), ("softmax", np.exp([0.4, 1.6, 0.8])), ("rank", [1 / 9, 1, 1 / 4])],
)
def test_draws_follow_their_weights_and_never_repeat(name, weights):
    rng, scores = np.random.default_rng(0), np.array([0.2, 0.8, 0.4])
    draws = [draw(scores, 2, Drawn(name=name, temperature=0.5), rng) for _ in range(3000)]
    shares = np.bincount([each[0] for each in draws]) / len(draws)
    assert shares == pytest.approx(np.divide(weights, sum(weights)), abs=0.025)
    assert all(one != other for one, other in draws)


def test_the_top_is_in_order_and_ties_do_not_favour_early_rows():
    rng, scores = np.random.default_rng(0), np.array([0, 0, 0.5, 0, 0.9])
    tops = Counter(tuple(draw(scores, 3, Top(), rng)) for _ in range(60))
    assert tops.keys() == {(4, 2, 0), (4, 2, 1), (4, 2, 3)}


def test_batch_bald_has_its_known_value():
    gains = [gain for _, gain in batch_bald(TORN.repeat(1, 2, 1), np.random.default_rng(0))]
    assert np.cumsum(gains) == pytest.approx([0.368064, 0.514375], abs=1e-6)


def mutual_information(passes, items):
    passes = passes.double().numpy()
    labels = product(range(passes.shape[2]), repeat=len(items))
    chances = np.array([passes[:, items, each].prod(1).mean() for each in labels])
    alone = (passes[:, items] * np.log(passes[:, items])).sum() / len(passes)
    return alone - (chances * np.log(chances)).sum()


@pytest.mark.parametrize(("outcomes", "within"), [(512, 1e-5), (40, 0.08)])
def test_batch_bald_equals_the_formula_and_sampling_comes_close(outcomes, within, monkeypatch):
    monkeypatch.setattr(heuristics, "MAX_OUTCOMES", outcomes)
    passes = random_passes(12, 8, 3)
    items, gains = zip(*islice(batch_bald(passes, np.random.default_rng(0)), 6), strict=True)
    assert len(set(items)) == 6
    assert sum(gains) == pytest.approx(mutual_information(passes, items), abs=within)
    rivals = [[items[0], other] for other in range(8) if other != items[0]]
    assert list(items[:2]) == max(rivals, key=lambda pair: mutual_information(passes, pair))


def test_batch_bald_passes_over_a_twin():
    torn, other = [[0.99, 0.01]] * 2 + [[0.01, 0.99]] * 2, [[0.9, 0.1], [0.1, 0.9]] * 2
    passes = torch.tensor([torn, torn, other]).transpose(0, 1)
    assert first(batch_bald(passes, np.random.default_rng(0)), 2) == [0, 2]


@pytest.fixture
def clusters():
    """Three of twenty items each, and then an outlier."""
    noise = 0.05 * torch.randn(61, 4, generator=torch.manual_seed(0))
    return torch.eye(4).repeat_interleave(torch.tensor([20, 20, 20, 1]), dim=0) + noise


def test_a_core_set_reaches_all_that_is_far_from_the_labels(clusters):
    assert sorted(place // 20 for place in first(coreset(clusters, clusters[:1]), 3)) == [1, 2, 3]


def test_typicality_takes_unlabelled_clusters_and_no_outlier(clusters):
    alike, uncertainties = torch.ones(61), torch.ones(61).index_fill(0, torch.arange(40), 0.1)
    assert sorted(p // 20 for p in first(typicality(clusters, clusters[:0], alike, 3), 3)) == [
        0,
        1,
        2,
    ]
    assert sorted(p // 20 for p in first(typicality(clusters, clusters[:1], alike, 2), 2)) == [1, 2]
    assert first(typicality(clusters, clusters[:0], uncertainties, 3), 1)[0] // 20 == 2


def test_equal_features_are_still_picked_once_each():
    same = torch.ones(5, 3)
    for picks in (coreset(same, same[:1]), typicality(same, same[:1], torch.zeros(5), 5)):
        assert sorted(first(picks, 5)) == [0, 1, 2, 3, 4]


def test_the_calibration_error_weighs_bins_by_their_share():
    calibration = Calibration(torch.device("cpu"))
    calibration.add(torch.tensor([[0.95, 0.05]] * 3).log(), torch.tensor([0, 0, 1]))
    calibration.add(torch.tensor([[0.35, 0.65]]).log(), torch.tensor([1]))
    assert calibration.error() == pytest.approx(0.75 * (0.95 - 2 / 3) + 0.25 * 0.35, abs=1e-6)


def test_the_area_grows_to_the_mean_accuracy():
    plan = LabelSchedule(first=20, budget=100, steps=2)
    assert [plan.area([0.4, 0.8]), plan.area([0.4, 0.8, 0.9])] == pytest.approx([0.3, 0.725])


@pytest.mark.parametrize(
    ("picked", "saved"),
    [([0.5, 0.7, 0.9, 0.95], 150), ([0.5, 0.85, 0.7, 0.9], 50), ([0.5, 0.5, 0.6, 0.65], -150)],
)
def test_labels_are_saved_from_where_a_curve_stays_ahead(picked, saved):
    found = Comparison("test acc1", [0, 100, 200, 300], picked, [[0.5, 0.6, 0.7, 0.8]])
    assert found.labels_saved() == saved
    assert found.findings()["Saved"].startswith(f"{saved} labels" if saved > 0 else "no labels")


def test_a_plateau_saves_no_labels():
    labels, level = [0, 100, 200, 300], [0.5, 1, 1, 1]
    assert Comparison("acc1", labels, level, [level]).labels_saved() == 0
    assert Comparison("acc1", labels, [0.5, 0.6, 1, 1], [level]).labels_saved() == -100
