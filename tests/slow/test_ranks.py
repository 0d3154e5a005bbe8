"""The loop on two ranks, without Ray."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from support.building import part
from support.cases import CASES
from support.ranks import join, listen, trained

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_cache")]

STILL = {"hooks": part("FrozenNorms"), "augment": "none", "optimizer": "sgd"}
SETTINGS = {"training.precision": "float32", "data.val_fraction": 0.15}


@pytest.fixture(scope="module")
def ranks():
    pools = [ProcessPoolExecutor(1, get_context("spawn")) for _ in range(2)]
    port = pools[0].submit(listen).result()
    for joining in [pool.submit(join, port, rank) for rank, pool in enumerate(pools)]:
        joining.result()

    def on_both(*arguments, **options):
        cache = os.environ["TUNEKIT_CACHE"]
        work = [
            pool.submit(trained, cache, *arguments, rank=rank, world_size=2, **options)
            for rank, pool in enumerate(pools)
        ]
        return [each.result(300) for each in work]

    yield on_both
    for pool in pools:
        pool.shutdown()


@pytest.mark.parametrize(
    ("task", "space", "context"),
    [
        ("classification", {"batch_size": 15, "metric": part("counted"), "ema_decay": 0.9}, {}),
        ("classification", {"batch_size": 3, "accumulate": 2, "freeze": "layer2"}, {}),
        ("classification", {"batch_size": 17, "grad_clip": 0.1}, {"micro_batches": 2}),
        ("segmentation", {"batch_size": 5, "flip": "none", "loss": "cross_entropy+dice"}, {}),
        ("detection", {"batch_size": 5, "flip": "none", "model": "retinanet"}, {}),
    ],
)
def test_two_ranks_give_the_metrics_of_one(ranks, task, space, context):
    arguments = task, STILL | space, SETTINGS
    [(first, weights), (second, same)] = ranks(*arguments, **context)
    alone, _ = trained(os.environ["TUNEKIT_CACHE"], *arguments, **context)
    assert (first, weights) == (second, same) and first[0] != first[-1]
    for theirs, own in zip(first, alone, strict=True):
        assert theirs == pytest.approx(own, abs=1e-4)


@pytest.mark.parametrize("task", ["classification", "segmentation", "detection"])
def test_ranks_stay_alike_with_batch_norm_and_augmentation(ranks, task):
    first, second = ranks(task, CASES[task].busy[0], SETTINGS)
    assert first == second
