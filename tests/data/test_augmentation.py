import numpy as np
import pytest
import torch

from tunekit.data.augmentation import POLICIES, augment, mix


def ramp(count=200):
    """Images that grow brighter from left to right."""
    return torch.linspace(0, 255, 20).expand(count, 3, 20, 20).to(torch.uint8)


def test_each_image_gets_a_crop_and_flip_of_its_own():
    torch.manual_seed(0)
    images = augment(ramp(), 16, POLICIES["light"])
    rise = images[:, 0, 8, -1] - images[:, 0, 8, 0]
    assert images.shape == (200, 3, 16, 16)
    assert 70 < (rise < 0).sum() < 130
    assert rise.abs().min() > 150 and rise.abs().std() > 10


def test_a_stronger_policy_changes_more_and_stays_in_range():
    torch.manual_seed(0)
    light, strong = (augment(ramp(), 16, POLICIES[name]) for name in ("light", "strong"))
    assert strong.mean(dim=(1, 2, 3)).std() > 1.3 * light.mean(dim=(1, 2, 3)).std()
    assert strong.min() >= 0 and strong.max() <= 255


@pytest.mark.parametrize(("mixup", "cutmix"), [(1, 0), (0, 1), (1, 1)])
def test_the_share_that_mixing_reports_is_the_share_of_the_pixels(mixup, cutmix):
    np.random.seed(0)
    images = torch.tensor([200, 0], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 3, 9, 9)
    blends = [mix(images, mixup, cutmix) for _ in range(30)]
    for mixed, kept in blends:
        assert mixed.float().mean(dim=(1, 2, 3)).tolist() == pytest.approx(
            [200 * kept, 200 * (1 - kept)], abs=1e-3
        )
    assert any(len(mixed[0].unique()) == 2 for mixed, _ in blends) == bool(cutmix)
    assert any(0 < mixed.max() < 200 for mixed, _ in blends) == bool(mixup)
