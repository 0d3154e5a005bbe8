import numpy as np
import pytest
from sklearn.metrics import accuracy_score, average_precision_score, f1_score, jaccard_score

from tunekit.tasks.base.guessing import guessed_classes, guessed_pixels, guessed_tags

TRUE = np.repeat([0, 1, 3], [10, 70, 20])
COMMONEST = np.ones(100, int)


def scores(guesses):
    return pytest.approx([score for score, _ in guesses.values()])


def test_classes_and_pixels_score_as_the_commonest_class_does():
    right, f1 = accuracy_score(TRUE, COMMONEST), f1_score(TRUE, COMMONEST, average="macro")
    assert [right, f1] == scores(guessed_classes(TRUE))
    iou = jaccard_score(TRUE, COMMONEST, average="macro")
    assert [iou, f1, right] == scores(guessed_pixels(np.bincount(TRUE), range(4)))


def test_tags_score_as_the_best_constant_answer_does():
    true = np.random.default_rng(0).random((200, 3)) < [0.8, 0.6, 0.05]
    every, two = np.ones_like(true), np.tile([True, True, False], (200, 1))
    f1 = f1_score(true, every, average="macro"), f1_score(true, two, average="micro")
    assert [average_precision_score(true, every), *f1] == scores(guessed_tags(true))


def test_luck_covers_blind_guesses_but_never_a_good_score():
    true, rng = np.repeat([0, 1], 50), np.random.default_rng(0)
    guesses = guessed_classes(true)
    assert (
        np.mean([(rng.permutation(true) == true).mean() <= guesses["acc1"][1] for _ in range(200)])
        > 0.9
    )
    assert guessed_classes(np.array([0, 0, 1, 1]))["acc1"] == [0.5, 0.75]
