import copy
from typing import get_args

import numpy as np
import pytest
import timm.optim
import torch
from support.building import SHORT, builder, classifier, part, weights_digest

from tunekit.models.precision import chosen_dtype
from tunekit.training.cuda_graphs import suits_graphs
from tunekit.training.hardware import Hardware
from tunekit.training.sampling import BatchSampler, limit_splits
from tunekit.training.settings import TimmMomentumOptimizer, TimmOptimizer, TrainingSettings

FLOAT32 = {"training.precision": "float32"}
TIMM_NAMES = [
    name
    for model in (TimmOptimizer, TimmMomentumOptimizer)
    for name in get_args(model.model_fields["name"].annotation)
]


def weights(trainer):
    return torch.cat([weight.detach().flatten() for weight in trainer.loop.model.parameters()])


def logs(trainer):
    return trainer.loop.context.recorder.steps


def test_norms_and_biases_do_not_decay_and_the_trunk_keeps_its_own_rate_through_warm_up():
    loop = classifier(lr=0.1, trunk_lr=0.001, warmup_epochs=2).loop
    loop.run_epoch()
    groups = {weight: group for group in loop.optimizer.param_groups for weight in group["params"]}
    for name, weight in loop.model.named_parameters():
        assert groups[weight]["weight_decay"] == (0.05 if weight.ndim > 1 else 0)
        assert groups[weight]["lr"] == pytest.approx(0.0005 if "backbone" in name else 0.05)


def test_what_timm_lists_does_not_decay():
    loop = classifier(backbone="test_vit").loop
    [undecayed] = [set(g["params"]) for g in loop.optimizer.param_groups if not g["weight_decay"]]
    trunk = loop.model.backbone
    assert {trunk.pos_embed, trunk.cls_token} < undecayed
    assert trunk.patch_embed.proj.weight not in undecayed


@pytest.mark.parametrize("name", ["l1", "l2", "l2_sp"])
def test_each_penalty_has_its_value(name):
    space = {"regularizer": {"name": name, "strength": 0.5}}
    loop = classifier(model=part("Net", width=8), **space).loop
    matrices = [weight.detach() for weight in loop.model.parameters() if weight.ndim > 1]
    moved = torch.cat([matrix.add_(0.1).flatten() for matrix in matrices])
    sizes = {"l1": moved.abs().sum(), "l2": moved.square().sum(), "l2_sp": 0.01 * len(moved)}
    found = loop.backward(next(loop.module.batches([loop.module.rows[:4]])))["loss/regularizer"]
    assert float(found) == pytest.approx(0.5 * float(sizes[name]), rel=1e-4)


@pytest.mark.parametrize(("kernel", "stride", "width"), [(3, 2, 1), (7, 4, 3), (3, 2, 5)])
def test_bfloat16_gradients_are_right_on_maps_narrower_than_the_stride(kernel, stride, width):
    hardware = Hardware(torch.device("cpu"), TrainingSettings(precision="bfloat16"))
    layer, maps = (
        torch.nn.Conv2d(48, 96, kernel, stride, kernel // 2),
        torch.randn(16, 48, 2, width),
    )
    [expected] = torch.autograd.grad(layer(maps).square().sum(), layer.weight)
    hardware.place(layer)
    for _ in range(5):
        torch.full((2**20,), torch.nan)  # Memory that is read before it is written then shows.
        with hardware.autocast():
            [found] = torch.autograd.grad(layer(maps).square().sum(), layer.weight)
        assert (found - expected).abs().max() < 0.05 * expected.abs().max()


@pytest.mark.parametrize("name", TIMM_NAMES)
@torch.compiler.set_stance("force_eager")  # kron would spend a minute compiling itself.
def test_each_of_timms_optimisers_trains_and_resumes(name):
    space = {"model": part("Net", width=8), "optimizer": name, "image_size": 16, "batch_size": 16}
    fresh = builder("classification", space, SHORT | FLOAT32)
    first, second = fresh(), fresh()
    start = weights_digest(first)
    first.step()
    torch.save(first.state_dict(), "state.pt")
    second.load_state_dict(torch.load("state.pt", weights_only=True))
    assert first.step() == second.step()
    assert start != weights_digest(first) == weights_digest(second)


def test_the_names_are_all_of_timms_that_need_no_other_package_or_second_derivative():
    special = ("bnb", "fused", "adahessian")
    theirs = {name for name in timm.optim.list_optimizers() if not name.startswith(special)}
    assert {*TIMM_NAMES, "sgd", "adam", "adamw"} == theirs


@pytest.mark.parametrize(
    ("space", "context"), [({"batch_size": 12, "accumulate": 3}, {}), ({}, {"micro_batches": 5})]
)
def test_a_step_in_pieces_equals_the_whole_even_when_they_are_uneven(space, context):
    common = {"model": part("Net"), "optimizer": "sgd", "lr": 0.1, "batch_size": 36}
    uneven = FLOAT32 | {"search.epoch_size": 53}
    whole, pieces = classifier(uneven, **common), classifier(uneven, context, **common | space)
    assert pieces.step() == pytest.approx(whole.step(), rel=1e-4)
    assert torch.allclose(weights(whole), weights(pieces), atol=1e-5)


def watch_sizes(trainer, most=1000):
    """The sizes of the batches that are trained on. The memory holds `most` samples."""
    sizes, losses = [], trainer.module.losses

    def watched(batch):
        if len(batch.labels) > most:
            raise torch.OutOfMemoryError("CUDA out of memory")
        sizes.append(len(batch.labels))
        return losses(batch)

    trainer.module.losses = watched
    return sizes


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        ({"batch_size": 16}, [8, 8, 8, 8, 3]),
        ({"batch_size": 35}, [9, 9, 9, 8]),
        ({"batch_size": 35, "freeze": "all"}, [5, 5, 5, 4, 4, 4, 4, 4]),
        ({"batch_size": 35, "model": part("Net")}, [5, 5, 5, 4, 4, 4, 4, 4]),
    ],
)
def test_micro_batches_leave_eight_samples_to_a_batch_norm_that_trains(space, expected):
    trainer = classifier({"search.epoch_size": 35}, {"micro_batches": 8}, **space)
    sizes = watch_sizes(trainer)
    trainer.step()
    assert sizes == expected


def test_a_batch_norm_model_still_learns_with_the_most_micro_batches():
    overrides = FLOAT32 | {"search.epochs": 1, "search.epoch_size": 640}
    trainer = classifier(overrides, {"micro_batches": 8}, image_size=32, lr=0.01)
    assert trainer.step()["acc1"] > 0.8


@pytest.mark.parametrize(
    ("micro_batches", "message"),
    [(2, "^CUDA out of memory$"), (4, "batch norm.*space.image_size.*CUDA out of memory")],
)
def test_a_batch_that_cannot_be_split_further_runs_out_of_memory_with_a_remedy(
    micro_batches, message
):
    trainer = classifier(context={"micro_batches": micro_batches})
    watch_sizes(trainer, most=4)
    with pytest.raises(torch.OutOfMemoryError, match=message):
        trainer.step()


def test_clipping_bounds_a_step_and_the_logged_norm_is_from_before_it():
    plain = {"name": "sgd", "momentum": 0, "weight_decay": 0}
    trainer = classifier({"search.epoch_size": 16}, optimizer=plain, lr=1, grad_clip=0.01)
    before = weights(trainer)
    trainer.step()
    assert (weights(trainer) - before).norm() == pytest.approx(0.01, rel=0.01)
    assert logs(trainer)[1]["grad_norm"] > 0.1
    assert logs(trainer)[1]["weight_norm"] == pytest.approx(float(before.norm()), rel=1e-4)


def test_the_average_is_what_is_scored_and_never_disturbs_training():
    one_step = {"search.epoch_size": 16}
    plain, averaged = classifier(one_step), classifier(one_step, ema_decay=0.1)
    start = weights(plain)
    assert plain.step()["val_loss"] != averaged.step()["val_loss"]
    with averaged.loop.evaluating():
        assert torch.allclose(weights(averaged), 0.1 * start + 0.9 * weights(plain), atol=1e-6)
    assert plain.step()["train_loss"] == averaged.step()["train_loss"]


@pytest.mark.parametrize(
    ("space", "every", "last"),
    [({"patience": 2}, 1, 3), ({"patience": 2, "min_epochs": 5}, 1, 5), ({"patience": 1}, 3, 6)],
)
def test_patience_counts_epochs_since_the_best(space, every, last):
    overrides = {"search.epochs": 9, "training.eval_every": every}
    trainer = classifier(overrides, lr=0, freeze="all", **space)
    assert [bool(trainer.step()) and trainer.is_done() for _ in range(last)].index(True) == last - 1


def test_evaluation_comes_when_due_always_last_and_changes_nothing():
    seldom = {"training.eval_every": 3, "training.eval_untrained": True}
    often, rarely = (classifier(overrides, dropout=0.5) for overrides in ({}, seldom))
    history = [rarely.step() for _ in range(4)]
    assert ["acc1" in metrics for metrics in history] == [False, False, True, True]
    assert ["untrained_acc1" in metrics for metrics in history] == [True, False, False, False]
    assert [often.step() for _ in range(4)][-1] == history[-1]


def test_a_hook_that_evaluates_within_an_epoch_changes_nothing():
    space = {"dropout": 0.5, "ema_decay": 0.5, "dataset": part("Blobs")}
    assert classifier(hooks=part("Peek"), **space).step() == classifier(**space).step()


def test_terms_are_logged_apart_and_summed_by_weight():
    space = {"loss": part("two_terms"), "regularizer": "l2", "loss_weights": {"size": 0.25}}
    trainer = classifier({"training.log_every": 2}, **space)
    metrics, steps = trainer.step(), logs(trainer)
    assert [step for step, values in steps.items() if "loss" in values] == [1, 2]
    for found, prefix in [(steps[2], "loss"), (metrics, "train_loss")]:
        fit, size, penalty = (found[f"{prefix}/{name}"] for name in ("fit", "size", "regularizer"))
        assert found[prefix] == pytest.approx(fit + 0.25 * size + penalty, rel=1e-2)
    assert steps[1]["lr"] == 1e-3 > steps[2]["lr"]
    phases = [f"seconds/{phase}" for phase in ("data", "forward", "backward", "metrics")]
    assert all(steps[3][name] > 0 for name in [*phases, "samples_per_second"])


def test_a_loss_that_is_not_finite_is_named_with_its_step():
    trainer = classifier(loss=part("BreaksAtStep", step=5))
    trainer.step()
    with pytest.raises(FloatingPointError, match="the loss term 'size' became inf at step 5"):
        trainer.step()


@pytest.mark.filterwarnings("ignore:.*(Anomaly|Error detected)")
def test_anomaly_detection_names_the_operation():
    trainer = classifier({"training.detect_anomaly": True}, loss=part("root_of_zero"))
    with pytest.raises(RuntimeError, match=r"Backward0' returned nan"):
        trainer.step()


def test_a_step_that_the_scaler_skips_moves_neither_weights_nor_schedule():
    overrides = {"training.precision": "float16", "training.log_every": 1, "search.epoch_size": 64}
    trainer = classifier(overrides, model=part("Net"), warmup_epochs=1)
    state = copy.deepcopy(trainer.state_dict())
    trainer.load_state_dict(state | {"scaler": state["scaler"] | {"scale": 2.0**40}})
    before = weights_digest(trainer)
    trainer.step()
    assert weights_digest(trainer) == before
    assert {values["lr"] for values in logs(trainer).values()} == {1e-3 / 4}
    trainer.load_state_dict(state | {"scaler": state["scaler"] | {"scale": 8.0}})
    trainer.step()
    assert weights_digest(trainer) != before and logs(trainer)[4]["lr"] == 1e-3


def sgd(fused):
    return {"name": "torch.optim:SGD", "momentum": 0.9, "dampening": 0.5, "fused": fused}


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", sgd(fused=True)])
def test_skipped_first_steps_leave_nothing_in_the_optimiser_or_its_checkpoint(optimizer):
    def after(state, scale):
        trainer = classifier(
            {"training.precision": "float16"}, model=part("Net"), optimizer=optimizer
        )
        state = copy.deepcopy(state or trainer.state_dict())
        trainer.load_state_dict(state | {"scaler": state["scaler"] | {"scale": scale}})
        trainer.step()
        return trainer.state_dict()

    skipped = after(None, scale=2.0**40)
    assert not skipped["optimizer"]["state"]
    untouched = classifier(model=part("Net"), optimizer=optimizer).state_dict()["optimizer"]
    resumed, clean = after(skipped, 8.0), after(skipped | {"optimizer": untouched}, 8.0)
    assert resumed["optimizer"]["state"]
    torch.testing.assert_close(resumed["weights"], clean["weights"], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("fused", "plain"),
    [("sgd", sgd(False) | {"dampening": 0, "weight_decay": 1e-4}), (sgd(True), sgd(False))],
)
def test_fused_sgd_trains_weights_that_are_thawed_later_as_plain_sgd_does(fused, plain):
    def trained(optimizer):
        trainer = classifier(FLOAT32, model=part("Net"), optimizer=optimizer, lr=0.1)
        for trains in (False, True):
            trainer.loop.model.backbone.body.requires_grad_(trains)
            trainer.step()
        return trainer

    first, second = trained(fused), trained(plain)
    assert torch.allclose(weights(first), weights(second), atol=1e-5)
    assert all(group["fused"] for group in first.loop.optimizer.param_groups)


@pytest.mark.slow
def test_a_compiled_model_trains_the_same_and_shares_checkpoints():
    from torch._dynamo.utils import counters

    eager, compiled = (
        classifier(FLOAT32 | {"training.compile": flag}, model=part("Net"))
        for flag in (False, True)
    )
    assert compiled.step() == pytest.approx(eager.step(), rel=1e-3)
    assert counters["stats"]["unique_graphs"] > 0
    eager.load_state_dict(compiled.state_dict())


def test_short_epochs_visit_every_row_before_any_repeats():
    sampler = BatchSampler(np.arange(100), None, epoch_size=30, batch_size=8, seed=0)
    drawn = np.concatenate([rows for epoch in range(10) for rows in sampler.batches(epoch)])
    assert [sorted(part) for part in np.split(drawn, 3)] == [list(range(100))] * 3


def test_thinned_splits_reach_to_their_ends():
    splits = limit_splits({"train": np.arange(190), "val": np.arange(7)}, 100)
    assert len(set(splits["train"])) == 100 and splits["train"][-1] > 185
    assert len(splits["val"]) == 7


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [((6, 1), torch.float32), ((7, 5), torch.float16), ((8, 6), torch.bfloat16)],
)
def test_a_gpu_gets_the_fastest_precision_that_it_has(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: capability >= (8, 0))
    assert chosen_dtype("auto", torch.device("cuda")) == dtype


@pytest.mark.parametrize(("before", "after"), [("float32", "float16"), ("float16", "float32")])
def test_a_trial_goes_on_at_the_precision_of_another_gpu(before, after):
    first, second = (classifier({"training.precision": each}) for each in (before, after))
    loss = first.step()["train_loss"]
    second.load_state_dict(first.state_dict())
    assert second.step()["train_loss"] < loss and second.loop.epoch == 2


@pytest.mark.parametrize(
    ("space", "suits"),
    [
        ({"model": "cnn"}, True),
        ({"backbone": "test_resnet"}, True),
        ({"backbone": "levit_128s", "image_size": 64}, False),
    ],
)
def test_only_known_kinds_of_backbone_are_replayed(space, suits):
    assert suits_graphs(classifier(**space).module.trunk) == suits
