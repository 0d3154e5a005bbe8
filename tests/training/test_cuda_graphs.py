"""A replayed step has to train what an ordinary one trains."""

import copy
from unittest import mock

import pytest
import torch
from support import building
from support.building import part

from tunekit.training.cuda_graphs import StepReplayer

pytestmark = pytest.mark.gpu

ON_A_GPU = {"device_type": "cuda"}
EXACT = {"training.precision": "float32", "search.epoch_size": 84}


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    """Counts the replays, and has cuDNN give the same sums each time."""
    counter, replay = mock.Mock(), torch.cuda.CUDAGraph.replay

    def counted(graph):  # A mock would keep the graph alive.
        counter()
        replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", counted)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield counter


def classifier(overrides, **space):
    return building.classifier(EXACT | overrides, ON_A_GPU, **space)


def segmenter(overrides, **space):
    overrides = building.DENSE_SHORT | EXACT | {"search.epoch_size": 20} | overrides
    return building.build("segmentation", building.DENSE | space, overrides, **ON_A_GPU)


def scorer(overrides, **space):
    return building.build("vad", space, EXACT | overrides, **ON_A_GPU)


def campaign(overrides, **space):
    overrides = {"training.precision": "float32"} | overrides
    return building.campaign(overrides, ON_A_GPU, min_batches=5, **space)


@pytest.mark.parametrize(
    ("build", "space"),
    [
        (classifier, {"augment": "strong", "dropout": 0.3, "ema_decay": 0.9, "grad_clip": 0.5}),
        (classifier, {"freeze": "layer2", "regularizer": "l2_sp", "optimizer": "adam"}),
        (classifier, {"backbone": "test_vit", "image_size": 32}),
        (classifier, {"backbone": "test_convnext", "image_size": 32}),
        (classifier, {"backbone": "test_efficientnet", "image_size": 32}),
        (classifier, {"model": "cnn", "optimizer": "sgd"}),
        *((segmenter, {"model": m, "optimizer": "sgd"}) for m in ("fpn", "unet", "deeplabv3plus")),
        *((scorer, {"loss": loss, "batch_size": 8}) for loss in ("bce", "top_k", "rtfm")),
        (campaign, {}),
    ],
)
def test_replayed_steps_train_what_ordinary_ones_do(replays, build, space):
    check_replays(replays, build, {}, space)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_so_they_do_in_half_precision(replays, precision):
    check_replays(replays, classifier, {"training.precision": precision}, {})


def check_replays(replays, build, overrides, space):
    def weights_of(trainer):
        state = trainer.state_dict()["weights"]
        learned = (tensor for name, tensor in state.items() if name.endswith("weight"))
        return torch.cat([tensor.flatten() for tensor in learned])

    def trained(cuda_graphs):
        trainer = build(overrides | {"training.cuda_graphs": cuda_graphs}, **space)
        first = weights_of(trainer)
        losses = [trainer.step()["train_loss"] for _ in range(2)]
        return losses, weights_of(trainer) - first

    losses, moved = trained(False)
    assert not replays.called and moved.any()
    replayed_losses, replayed_moved = trained(True)
    assert replays.call_count >= 6 and replayed_losses == pytest.approx(losses, rel=2e-3)
    assert (replayed_moved - moved).norm() < 0.02 * moved.norm()


def test_a_resumed_trial_goes_on_as_an_uninterrupted_one():
    whole, resumed = (classifier({}, augment="light", dropout=0.3) for _ in range(2))
    whole.step()
    resumed.load_state_dict(copy.deepcopy(whole.state_dict()))
    assert resumed.step()["val_loss"] == pytest.approx(whole.step()["val_loss"], rel=1e-4)


@pytest.mark.parametrize(
    "space", [{"model": part("Net")}, {"optimizer": "lamb"}, {"mixup": 1.0}, {"accumulate": 2}]
)
def test_own_code_and_steps_that_differ_are_not_replayed(replays, space):
    classifier({}, **space).step()
    assert not replays.called


@pytest.mark.parametrize("waits", [False, True])
def test_a_step_that_reads_from_the_gpu_is_not_replayed(replays, waits):
    weight = torch.ones((), device="cuda", requires_grad=True)

    def backward(batch):
        loss = weight * (float(batch) if waits else batch)
        loss.backward()
        return {"loss": loss.detach()}

    replayer, found = StepReplayer([weight]), []
    for batch in torch.arange(6.0, device="cuda"):
        found.append(replayer.run(backward, batch)["loss"])
        assert weight.grad == batch
        weight.grad = None
    assert found == list(range(6)) and replays.called != waits


def test_a_step_that_needs_much_of_the_memory_is_not_replayed(replays):
    trainer = classifier({})
    with mock.patch("torch.cuda.max_memory_allocated", lambda: torch.cuda.mem_get_info()[1] / 2):
        trainer.step()
    assert not replays.called
