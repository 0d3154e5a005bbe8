from functools import partial

import numpy as np
import pytest
import timm
import torch
from torch import nn

from tunekit.models import mc_dropout
from tunekit.models.introspection import ensure_dropout
from tunekit.models.mc_dropout import Forward, MCDropout


class Residual(nn.Module):
    """What its stem gave bypasses the dropout, and is changed in place."""

    def __init__(self):
        super().__init__()
        self.stem, self.dropout, self.out = plain()[:4], nn.Dropout(0.5), nn.Linear(784, 3)

    def forward(self, images):
        features = self.stem(images)
        features += self.dropout(features)
        return self.out(features)


def plain():
    stem = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*stem, nn.Linear(784, 3))


def twice():
    stem = nn.Conv2d(3, 4, 3), nn.Dropout2d(0.2), nn.BatchNorm2d(4), nn.Flatten()
    return nn.Sequential(*stem, nn.Dropout(0.5), nn.Linear(784, 3))


MODELS = {
    "plain": plain,
    "twice": twice,
    "residual": Residual,
    "pixels": lambda: nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Conv2d(8, 3, 1)),
    "resnet": partial(timm.create_model, "test_resnet", num_classes=3),
    "vit": partial(timm.create_model, "test_vit", num_classes=3, img_size=16, proj_drop_rate=0.1),
}
every_model = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(autouse=True)
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def forward(model, images):
    return Forward(np.arange(len(images)), lambda: model(images))


def passes_of(model, number=6, rate=0.3):
    probe = forward(model.eval(), torch.ones(2, 3, 16, 16))
    return MCDropout(model, ensure_dropout(model, [], rate, probe.run).dropouts, number, 0, probe)


def all_of(passes, model, images):
    return torch.cat(list(passes.probabilities(forward(model, images))))


@every_model
def test_stacked_looped_and_one_by_one_give_the_same(name, monkeypatch):
    model, images = MODELS[name](), torch.randn(5, 3, 16, 16)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    stacked = all_of(passes := passes_of(model), model, images)
    assert stacked.shape[:3] == (6, 5, 3) and passes.differ and stacked.var(0).max() > 0
    alone = [all_of(passes, model, image[None]) for image in images]
    torch.testing.assert_close(torch.cat(alone, dim=1), stacked)
    monkeypatch.setitem(mc_dropout.MEMORY, "cpu", 0)
    looped = list(passes_of(model).probabilities(forward(model, images)))
    assert len(looped) == 6
    torch.testing.assert_close(torch.cat(looped), stacked)
    torch.testing.assert_close(model.state_dict(), before)  # Batch norm has not moved.


@pytest.mark.parametrize("name", ["plain", "twice", "residual", "vit"])
@pytest.mark.parametrize("memory", [0, 2**30])
def test_layers_before_the_first_dropout_run_once(name, memory, monkeypatch):
    monkeypatch.setitem(mc_dropout.MEMORY, "cpu", memory)
    model, seen = MODELS[name](), []
    passes, convolve = passes_of(model), nn.Conv2d._conv_forward
    monkeypatch.setattr(
        nn.Conv2d, "_conv_forward", lambda *given: seen.append(len(given[1])) or convolve(*given)
    )
    groups = list(passes.probabilities(forward(model, torch.randn(5, 3, 16, 16))))
    assert seen == [5]
    assert len(groups) == (1 if memory and name in ("plain", "twice") else 6)


def test_a_narrow_layer_s_dropout_is_never_taken_for_none():
    model = twice()[:4].eval()
    probe = forward(model, torch.ones(2, 3, 16, 16))
    assert all(MCDropout(model, [model[1]], 20, seed, probe).differ for seed in range(20))
    nn.init.zeros_(model[2].weight)
    assert not MCDropout(model, [model[1]], 20, 0, probe).differ


def test_the_passes_vary_as_torch_s_own_dropout_does():
    model, image = twice(), 3 * torch.randn(1, 3, 16, 16)
    ours = all_of(passes_of(model, number=1000, rate=None), model, image)[:, 0]
    model[1].train(), model[4].train()
    theirs = model(image.expand(1000, -1, -1, -1)).softmax(1)
    torch.testing.assert_close(
        torch.std_mean(ours, 0), torch.std_mean(theirs, 0), atol=0.04, rtol=0
    )


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, RuntimeError])
def test_only_a_lack_of_memory_makes_the_groups_smaller(error):
    def limit(layer, inputs):
        if len(inputs[0]) > 10:
            raise error("too much")

    model, images = plain(), torch.randn(5, 3, 16, 16)
    wanted = all_of(passes := passes_of(model), model, images)
    model[-1].register_forward_pre_hook(limit)
    if error is RuntimeError:
        with pytest.raises(RuntimeError, match="too much"):
            all_of(passes, model, images)
    else:
        torch.testing.assert_close(all_of(passes, model, images), wanted)


def test_added_dropout_acts_in_training_alone_and_renames_no_weight():
    model, images = plain().eval(), torch.randn(4, 3, 16, 16)
    keys, before = list(model.state_dict()), model(images)
    passes_of(model)
    assert list(model.state_dict()) == keys and torch.equal(model(images), before)
    assert not torch.equal(model.train()(images), model(images))


def test_frozen_dropout_stays_off():
    model = twice().eval()
    found = ensure_dropout(
        model, [model[0], model[1]], 0.1, lambda: model(torch.ones(2, 3, 16, 16))
    )
    assert found.dropouts == [model[4]] and (model[1].p, model[4].p) == (0.2, 0.1)
