import pytest
from support.building import classifier, part, weights_digest

from tunekit.errors import TunekitError
from tunekit.training.probes import overfit, range_test

SMOOTHED = {"name": "torch.nn:CrossEntropyLoss", "label_smoothing": 0.3}


@pytest.mark.parametrize(
    "space",
    [
        {"model": part("Net", dropout=0.5)},
        {"dropout": 0.5, "augment": "strong", "mixup": 1, "label_smoothing": 0.9},
        {"regularizer": {"name": "l2", "strength": 0.01}, "warmup_epochs": 4},
        {"loss": part("two_terms"), "loss_weights": {"size": 0.001}},
        {"loss": SMOOTHED, "dataset": part("Blobs"), "model": part("Net"), "lr": 0.01},
    ],
)
def test_a_healthy_model_overfits_and_is_left_as_it_was(space):
    probed, untouched = classifier(**space), classifier(**space)
    assert overfit(probed.loop).problem is None
    assert probed.step() == untouched.step()


@pytest.mark.parametrize(
    ("fault", "lr", "problem"),
    [
        (None, 0, "the rate is 0"),
        (None, 1e-9, "the loss only went from"),
        ("detached head", 1e-2, "no gradient reaches backbone.body.2.weight"),
        ("nan", 1e-3, "became nan at step 1"),
    ],
)
def test_a_model_that_cannot_learn_fails(fault, lr, problem):
    trainer = classifier(model=part("Net", fault=fault, dropout=0.3), lr=lr)
    assert problem in overfit(trainer.loop).problem


def test_a_detached_output_is_named():
    with pytest.raises(ValueError, match="output detached"):
        overfit(classifier(model=part("Net", fault="detached output")).loop)


def test_the_range_test_cycles_short_data_and_suggests_rates_that_learn():
    trainer = classifier(model=part("Net"))
    before = weights_digest(trainer)
    found = range_test(trainer.loop)
    assert weights_digest(trainer) == before and len(found.rates) > 60
    assert found.rates[0] == pytest.approx(1e-7)
    assert found.rates[1] / found.rates[0] == pytest.approx(1e7 ** (1 / 99))
    assert found.losses[0] == pytest.approx(2.4, abs=0.4)  # The smoothing is corrected for bias.

    def loss_with(lr):
        trainer = classifier({"search.epoch_size": 1600}, model=part("Net"), lr=lr)
        return trainer.step()["val_loss"]

    inside = loss_with(found.default)
    assert inside < loss_with(found.low / 10) and inside < loss_with(found.high * 10)


def test_the_range_test_accumulates_as_training_does():
    one_pass = {"search.epoch_size": 1600}
    whole, halves = (
        range_test(
            classifier(one_pass, model=part("Net"), batch_size=size, accumulate=32 // size).loop
        )
        for size in (32, 16)
    )
    assert halves.losses[:30] == pytest.approx(whole.losses[:30], rel=0.01)


def test_the_range_test_stops_when_the_loss_diverges():
    steep = {"optimizer": "sgd", "loss_weights": {"cross_entropy": 100}}
    found = range_test(classifier(model=part("Net"), **steep).loop)
    assert len(found.rates) < 100 and found.high < found.rates[-1]


def test_the_range_test_says_so_when_nothing_is_learned():
    with pytest.raises(TunekitError, match="diverged at the very lowest rates"):
        range_test(classifier(model=part("Net", fault="nan")).loop)
    with pytest.raises(TunekitError, match="did not fall at any rate"):
        range_test(classifier(model=part("Net"), loss=part("constant_size")).loop)
