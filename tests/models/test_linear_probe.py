import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from tunekit.models import linear_probe
from tunekit.models.linear_probe import fit_probe, fit_temperature


def blobs(count, classes=4, width=40, spread=3.0):
    """Return features whose columns are correlated and differ in scale, and their labels."""
    fixed = torch.Generator().manual_seed(0)
    centres, mixing = (torch.randn(n, width, generator=fixed) for n in (classes, width))
    labels = torch.arange(count) % classes
    noise = torch.randn(count, width, generator=torch.Generator().manual_seed(count))
    return (centres[labels] + spread * noise) @ mixing * torch.logspace(0, 1, width) + 7, labels


def test_each_head_of_the_path_converges_to_that_of_scikit_learn():
    features, labels = blobs(300)
    inputs = (features - features.mean(0)) / features.std(0)
    inputs = functional.pad(inputs @ torch.linalg.eigh(inputs.T @ inputs)[1], (0, 1), value=1)
    penalties = torch.tensor([1.0, 30, 1000])
    by_feature = functional.pad(penalties[:, None].expand(-1, 40), (0, 1))
    heads = linear_probe._fit_heads(inputs, labels, torch.ones(3, 300), by_feature, 4)
    for head, penalty in zip(heads, penalties, strict=True):
        peer = LogisticRegression(C=1 / float(penalty), tol=1e-8, max_iter=10_000)
        wanted = peer.fit(inputs[:, :-1].double(), labels).predict_proba(inputs[:, :-1].double())
        assert np.abs((inputs @ head).softmax(1).numpy() - wanted).max() < 0.01


def test_it_takes_features_as_they_are_and_is_calibrated_on_new_ones():
    probe = fit_probe(*blobs(600), classes=4)
    features, labels = blobs(4000)
    logits = features @ probe.weight.T + probe.bias
    confidence, predicted = logits.softmax(1).max(1)
    accuracy = (predicted == labels).float().mean()
    assert accuracy > 0.75 and abs(confidence.mean() - accuracy) < 0.04


def test_noise_gets_a_stronger_penalty_than_signal():
    assert (
        fit_probe(*blobs(200, spread=30), 4).penalty > fit_probe(*blobs(200, spread=1), 4).penalty
    )


def test_extra_features_count_where_they_help_and_are_damped_where_they_are_noise():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(400) % 2
    noise, other = torch.randn(2, 400, 60, generator=generator)
    signal = other + 0.3 * labels[:, None]

    def weights(first, last, extra):
        return fit_probe(torch.cat([first, last], dim=1), labels, 2, extra=extra).weight

    def share_of_the_last(weight):
        return weight[:, 60:].norm() / weight.norm()

    damped, plain = (share_of_the_last(weights(signal, noise, extra)) for extra in (60, 0))
    assert damped < 0.5 * plain and share_of_the_last(weights(noise, signal, 60)) > 0.8


@pytest.mark.parametrize("labels", [[0, 1], [0, 0, 2], [1] * 9 + [0], [0, 1] * 3])
def test_very_few_samples_and_absent_classes_give_a_head_that_fits_them(labels):
    labels = torch.tensor(labels)
    features = functional.one_hot(labels, 50).float()
    probe = fit_probe(features, labels, classes=3, balanced=True)
    assert (features @ probe.weight.T + probe.bias).argmax(1).tolist() == labels.tolist()


def test_balancing_finds_more_of_a_rare_class():
    features, labels = blobs(4000, classes=2, spread=6)
    is_kept = (labels == 0) | (torch.arange(4000) < 200)
    recalls = []
    for balanced in (False, True):
        probe = fit_probe(features[is_kept], labels[is_kept], 2, balanced)
        recalls.append(
            (features[labels == 1] @ probe.weight.T + probe.bias).argmax(1).float().mean()
        )
    assert recalls[1] > recalls[0] + 0.2


def test_a_temperature_undoes_a_scale_and_stays_finite_without_mistakes():
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(20_000, 3, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.05)
    sure = 4 * torch.eye(2).repeat(10, 1)
    assert 0.9 < (sure / fit_temperature(sure, sure.argmax(1))).softmax(1).max() < 0.99
