import numpy as np
import pytest
import torch
from segmentation_models_pytorch.losses import DiceLoss
from sklearn import metrics
from torch import nn
from torch.nn import functional

from tunekit.tasks.segmentation import model
from tunekit.tasks.segmentation.class_map import VOID, ClassMap
from tunekit.tasks.segmentation.losses import class_weights, loss_terms
from tunekit.tasks.segmentation.metrics import MetricAccumulator, scores

TERMS = ["cross_entropy", "focal", "dice"]


def scored(true, predicted, classes, empty=None):
    accumulator = MetricAccumulator(classes, torch.device("cpu"))
    logits = functional.one_hot(torch.tensor(predicted), classes).T.float()
    accumulator.add(logits, torch.tensor(true))
    return scores(
        accumulator.confusion(), ClassMap({str(n): [n] for n in range(classes)}, empty, "")
    )


@pytest.fixture
def batch():
    torch.manual_seed(0)
    masks = torch.randint(3, (2, 6, 5))
    return torch.randn(2, 3, 6, 5, requires_grad=True), masks.where(torch.rand(6, 5) > 0.2, VOID)


def test_scores_equal_scikit_learns_without_void_or_absent_classes():
    true, predicted = np.random.default_rng(0).integers(0, 4, (2, 500))
    found = scored([*true, *[VOID] * 50], [*predicted, *[4] * 50], 5)
    assert "iou/4" not in found and "occupied_iou" not in found
    assert [found["miou"], found["dice"], found["pixel_acc"]] == pytest.approx(
        [
            metrics.jaccard_score(true, predicted, average="macro"),
            metrics.f1_score(true, predicted, average="macro"),
            metrics.accuracy_score(true, predicted),
        ]
    )


def test_miou_comes_from_all_pixels_and_not_from_a_mean_over_images():
    found = scored([0, 0, 0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 0, 0, 1, 0], 2)
    assert found["miou"] == pytest.approx(0.5238, abs=1e-4)


def test_the_empty_class_is_in_no_mean_and_all_others_are_occupied():
    found = scored([0, 0, 0, 1, 1, 2], [0, 0, 1, 1, 2, 0], 3, empty=0)
    assert (found["miou"], found["occupied_iou"]) == pytest.approx((1 / 6, 2 / 4))


def test_losses_equal_their_references(batch):
    weights = torch.tensor([1.0, 2.0, 5.0])
    found = loss_terms(TERMS, *batch, weights, gamma=0)
    entropy = functional.cross_entropy(*batch, weights, ignore_index=VOID)
    dice = DiceLoss("multiclass", ignore_index=VOID)(*batch)
    torch.testing.assert_close(list(found.values()), [entropy, entropy, dice])
    each = functional.cross_entropy(*batch, ignore_index=VOID, reduction="none")[batch[1] != VOID]
    focal = loss_terms(["focal"], *batch, torch.ones(3), gamma=2)["focal"]
    torch.testing.assert_close(focal, ((1 - (-each).exp()) ** 2 * each).mean())


def test_dice_stays_exact_over_millions_of_pixels():
    logits = torch.tensor([0.9, 0.1]).log().view(1, 2, 1).expand(8, 2, 512**2)
    found = loss_terms(["dice"], logits, torch.zeros(8, 512**2, dtype=int), torch.ones(2), 0)
    assert float(found["dice"]) == pytest.approx(1 - 1.8 / 1.9, abs=1e-4)


@pytest.mark.parametrize("all_void", [False, True])
def test_void_pixels_get_no_gradient(batch, all_void):
    logits, masks = batch[0], batch[1].fill_(VOID) if all_void else batch[1]
    sum(loss_terms(TERMS, logits, masks, torch.ones(3), 0.5).values()).backward()
    assert torch.equal(logits.grad.abs().sum(dim=1) == 0, masks == VOID)


def test_full_balance_makes_classes_count_alike():
    weights = class_weights(np.array([90, 9, 1]), 1, "abc", {"b": 2})
    assert (weights.numpy() * [90, 9, 1]).tolist() == pytest.approx([100, 200, 100])


@pytest.mark.parametrize("shape", [(70, 45), (20, 100), (33, 33)])
@pytest.mark.parametrize("overlap", [0, 0.5])
def test_tiles_cover_every_pixel_in_its_place(shape, overlap):
    config = {"classes": "ab", "image_size": 0, "crop_size": 32, "tile_overlap": overlap}
    config |= {"model": {"name": "own"}, "mean": [0.0] * 3, "std": [1.0] * 3, "axes": 2}
    pointwise, images = model.Segmenter(nn.Conv2d(3, 2, 1), config), torch.rand(2, 3, *shape)
    torch.testing.assert_close(pointwise.tiled(images, 3), pointwise(images))


def test_logits_enlarged_in_strips_equal_those_enlarged_whole(monkeypatch):
    monkeypatch.setattr(model, "_STRIP_VALUES", 500)
    logits = torch.randn(3, 9, 7)
    strips = [strip for _, strip in model.strips(logits, (40, 31))]
    whole = functional.interpolate(logits[None], (40, 31), mode="bilinear")[0]
    assert len(strips) > 2 and torch.allclose(torch.cat(strips, dim=1), whole, atol=1e-5)
