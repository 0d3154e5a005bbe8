import copy

import pytest
from support.building import PARTS, classifier, part, weights_digest

from tunekit.errors import SpecError
from tunekit.tasks.classification.model import load_classifier


def test_outputs_may_be_dicts_or_tuples():
    trainers = (classifier(model=part("Net", wrap=wrap)) for wrap in (None, "dict", "tuple"))
    plain, *others = (trainer.step() | {"latency_ms": None} for trainer in trainers)
    assert others == [plain, plain]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_set_of_ones_own_keeps_metrics_mixing_and_pictures(workers):
    space = {"model": part("Net"), "dataset": part("Blobs"), "lr": 0.01, "mixup": 0.2}
    trainer = classifier({"training.loader_workers": workers}, balanced=True, **space)
    assert [trainer.step() for _ in range(4)][-1]["acc1"] == 1 and trainer.test() == {}
    trainer.illustrate()
    assert trainer.loop.context.recorder.images.keys() == {"augmented", "confusion", "predictions"}


def test_a_loss_may_ask_for_the_whole_batch():
    def first_loss(**space):
        return classifier(lr=0, dataset=part("Blobs", form="dict"), **space).step()["train_loss"]

    assert first_loss(loss=part("weighted_by_sample")) == pytest.approx(first_loss() / 2, rel=0.15)


def test_a_loss_with_weights_is_trained_and_saved():
    trainer = classifier(loss=part("Tempered"))
    trainer.step()
    assert trainer.state_dict()["weights"]["loss.temperature"] != 1


def test_a_metric_sees_the_whole_split_and_can_be_the_goal():
    trainer = classifier({"search.metric": "scored", "search.mode": "max"}, metric=part("counted"))
    assert trainer.step()["scored"] == trainer.sizes["val"] > 64


def test_an_optimiser_by_module_gets_the_groups_the_schedule_and_its_settings():
    loop = classifier(optimizer={"name": "torch.optim:RMSprop", "alpha": 0.5}, lr=0.01).loop
    loop.run_epoch()
    decayed, undecayed = loop.optimizer.param_groups
    assert decayed["alpha"] == 0.5 and 0 < decayed["lr"] == undecayed["lr"] < 0.01


def test_an_optimiser_may_make_its_own_groups():
    loop = classifier(optimizer=part("head_only"), lr=0.01).loop
    loop.run_epoch()
    [group] = loop.optimizer.param_groups
    assert 0 < group["lr"] < 0.01


def test_hooks_come_in_order_and_keep_their_state():
    trainer = classifier({"search.epoch_size": 16}, hooks=part("Diary"))
    trainer.step()
    expected = [
        "epoch_start 0 0",
        "step_start 0 0",
        "gradients 0 1",
        "step_end 0 1",
        "epoch_end 1 1",
    ]
    assert trainer.state_dict()["hooks"]["calls"] == [f"on_{call}" for call in expected]


def test_weights_that_only_a_hook_writes_are_saved():
    trained, loaded = (
        classifier(model=part("MeanTeacher"), hooks=part("FollowStudent")) for _ in range(2)
    )
    trained.step()
    loaded.load_state_dict(trained.state_dict())
    assert loaded.loop.evaluate("val") == trained.loop.evaluate("val")


def test_a_hook_can_thaw_gradually_across_a_resume():
    whole, resumed = (classifier(model=part("Net"), hooks=part("Thaw")) for _ in range(2))
    body = resumed.loop.model.backbone.body[2].weight
    start = body.clone()
    whole.step()
    resumed.load_state_dict(copy.deepcopy(whole.state_dict()))
    for thawed in (False, True):
        assert whole.step() == resumed.step() and body.equal(start) != thawed
    assert weights_digest(whole) == weights_digest(resumed)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"hooks": part("Thaw"), "freeze": "body"}, "thawed layers that space.freeze holds"),
        ({"hooks": part("Tempered")}, "none of the methods on_epoch_start"),
        ({"model": part("misshapen", form="wide")}, r"\(16, 1000\); it should be \(16, 10\)"),
        ({"model": part("misshapen", form="dict")}, "'a', 'b', but no 'logits'"),
        ({"loss": part("misreported", form="tuple")}, "misreported should give .* not a tuple"),
        ({"loss": part("misreported", form="float")}, "not a float as 'acc'"),
        ({"loss": part("misreported", form="sum")}, "'loss' looks like their sum"),
        ({"dataset": part("Mislabelled", fault="soft")}, "one class number .* such as 0.33"),
        ({"dataset": part("Mislabelled", fault="text")}, "not such as 'cat'"),
        ({"dataset": part("Mislabelled", fault="single")}, "a single class"),
        ({"dataset": part("Mislabelled", fault="negative")}, "gave the label -1"),
        ({"dataset": part("Mislabelled", fault="classes")}, r"differently .* in val \(b, c\)"),
    ],
)
def test_a_part_that_would_mislead_fails_and_says_why(space, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trainer = classifier(**{"model": part("Net")} | space)
        for _ in range(3):
            trainer.step()


def test_ones_own_model_can_be_frozen_exported_and_loaded(tmp_path):
    from support.parts import Net

    trainer = classifier(model=part("Net"), freeze="body", regularizer=part("pull_to_zero"))
    trainer.step()
    assert not any("body" in key for key in trainer.state_dict()["weights"])
    trainer.export(tmp_path)
    loaded = load_classifier(tmp_path, Net(10)).state_dict()
    assert all(value.equal(loaded[key]) for key, value in trainer.loop.model.state_dict().items())


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"model": part("Nett")}, "did you mean 'Net'"),
        ({"model": part("Net", widht=3)}, "space.model.widht: .*did you mean 'width'"),
        ({"model": "missing.py:Net"}, "missing.py does not exist"),
        ({"loss": "no_such_package:loss"}, "No module named 'no_such_package'"),
        ({"loss": str(PARTS)}, "written file.py:name"),
        ({"model": part("Net"), "dropout": 0.1}, "space.dropout: no trial could use it"),
        ({"collate": part("mirrored")}, "for a dataset of one's own"),
        ({"loss_weights": {"focal": 1}}, "no such term"),
        ({"freeze": "all", "trunk_lr": 0.1}, "always frozen"),
        ({"freeze": "all", "regularizer": "l2_sp"}, "this one is frozen"),
        ({"model": part("Net"), "freeze": "bodyy"}, "did you mean 'body'"),
        ({"model": part("Net"), "freeze": "all"}, "nothing to train"),
        ({"model": part("Net", width="wide")}, "Net cannot be built with its defaults"),
        ({"loss": part("BreaksAtStep")}, "BreaksAtStep needs 'step'"),
        ({"optimizer": {"name": "torch.optim:RMSprop", "lr": 0.1}}, "search it as space.lr"),
        ({"hooks": part("Misspelt")}, "no hook 'on_epoch_begin'; did you mean 'on_epoch_"),
        ({"schedule": {"name": "cosine", "lr_min": 0.01}}, "more than the highest lr"),
        ({"min_epochs": 2}, "patience, which is off"),
        ({"warmup_epochs": 5}, "more than search.epochs"),
    ],
)
def test_what_no_trial_could_use_is_refused(space, message):
    with pytest.raises(SpecError, match=message):
        classifier(**space)
