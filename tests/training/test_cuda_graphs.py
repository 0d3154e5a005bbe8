"""A replayed step has to train what an ordinary one trains."""

import copy
from unittest import mock

import pytest
import torch
from support import building
from support.building import part

from tunekit.training.cuda_graphs import GraphCache

pytestmark = pytest.mark.gpu

ON_A_GPU = {"device_type": "cuda"}
EXACT = {"training.precision": "float32", "search.epoch_size": 84}


@pytest.fixture(autouse=True)
def replays():
    """Counts the replays, and has cuDNN give the same sums each time."""
    graph = torch.cuda.CUDAGraph
    with (
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay,
    ):
        yield replay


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
        (classifier, {"freeze": "layer2", "regularizer": "l2_sp", "optimizer": "lamb"}),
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
    def losses(cuda_graphs):
        trainer = build({"training.cuda_graphs": cuda_graphs}, **space)
        return [trainer.step()["train_loss"] for _ in range(2)]

    ordinary = losses(False)
    assert not replays.called
    assert losses(True) == pytest.approx(ordinary, rel=2e-3) and replays.call_count >= 6


def test_float16_is_scaled_within_a_replay(replays):
    def losses(cuda_graphs):
        trainer = classifier({"training.precision": "float16", "training.cuda_graphs": cuda_graphs})
        return [trainer.step()["train_loss"] for _ in range(4)]

    replayed = losses(True)
    assert replays.called and replayed[-1] < replayed[0]
    assert replayed == pytest.approx(losses(False), rel=2e-3)


def test_a_resumed_trial_goes_on_as_an_uninterrupted_one():
    whole, resumed = (classifier({}, augment="light", dropout=0.3) for _ in range(2))
    whole.step()
    resumed.load_state_dict(copy.deepcopy(whole.state_dict()))
    assert resumed.step()["val_loss"] == pytest.approx(whole.step()["val_loss"], rel=1e-4)


@pytest.mark.parametrize("space", [{"model": part("Net")}, {"mixup": 1.0}, {"accumulate": 2}])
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

    graphs, found = GraphCache([weight]), []
    for batch in torch.arange(6.0, device="cuda"):
        found.append(graphs.run(backward, batch)["loss"])
        assert weight.grad == batch
        weight.grad = None
    assert found == list(range(6)) and replays.called != waits


def test_a_step_that_needs_much_of_the_memory_is_not_replayed(replays):
    trainer = classifier({})
    with mock.patch("torch.cuda.max_memory_allocated", lambda: torch.cuda.mem_get_info()[1] / 2):
        trainer.step()
    assert not replays.called
