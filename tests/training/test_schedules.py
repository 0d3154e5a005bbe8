import math

import pytest
import torch

from tunekit.training.optimizers import lr_factor
from tunekit.training.settings import LoopParams


def rates(schedule, epochs, steps=1, **settings):
    params = LoopParams(lr=1.0, schedule=schedule, **settings)
    return [lr_factor(params, step, steps, epochs) for step in range(epochs * steps)]


def test_warm_restarts_come_at_1_11_and_111():
    found = rates({"name": "cosine_restarts", "t0": 1, "t_mult": 10, "lr_min": 0.1}, 120, steps=4)
    assert [step / 4 for step, rate in enumerate(found) if rate > 1 - 1e-12] == [0, 1, 11, 111]
    assert found[6 * 4] == pytest.approx(0.55) and min(found) > 0.1


@pytest.mark.parametrize(
    ("schedule", "kind", "arguments"),
    [
        ({"name": "cosine", "lr_min": 0.1}, "CosineAnnealingLR", (30, 0.1)),
        ({"name": "cosine_restarts", "t0": 4}, "CosineAnnealingWarmRestarts", (4, 2)),
        ({"name": "cosine_restarts", "t0": 3, "t_mult": 1}, "CosineAnnealingWarmRestarts", (3,)),
        ({"name": "step", "every": 7, "gamma": 0.5}, "StepLR", (7, 0.5)),
        ({"name": "constant"}, "ConstantLR", (1.0,)),
    ],
)
def test_schedules_equal_torchs(schedule, kind, arguments):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    theirs, expected = getattr(torch.optim.lr_scheduler, kind)(optimizer, *arguments), []
    for _ in range(30):
        expected += theirs.get_last_lr()
        optimizer.step()
        theirs.step()
    assert rates(schedule, 30) == pytest.approx(expected)


def test_one_cycle_rises_to_its_peak_and_falls_to_nothing():
    found = rates({"name": "one_cycle", "peak": 0.25}, 10, steps=10)
    assert (found[0], found.index(max(found)), max(found)) == (pytest.approx(0.04), 25, 1)
    assert found[-1] < 1e-3


def test_the_schedule_begins_where_the_warm_up_ends():
    found = rates({"name": "cosine"}, 3, steps=4, warmup_epochs=1)
    falling = [(1 + math.cos(math.pi * step / 8)) / 2 for step in range(8)]
    assert found == pytest.approx([0.25, 0.5, 0.75, 1, *falling])


def test_one_cycle_has_one_peak_after_a_warm_up():
    found = rates({"name": "one_cycle"}, 5, steps=4, warmup_epochs=1)
    rising = found[: found.index(max(found)) + 1]
    assert rising == sorted(rising) and len(rising) > 8
