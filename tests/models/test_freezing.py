import pytest
import timm
import torch

from tunekit.models.freezing import freeze_through


def frozen(name, cut):
    torch.manual_seed(0)
    size = {"img_size": 32} if "vit" in name else {}
    model = timm.create_model(name, num_classes=4, **size)
    for weight in model.parameters():  # Blocks that start at zero would hide what bypasses them.
        weight.data += 0.05 * torch.randn_like(weight)
    return model, freeze_through(model, cut, torch.rand(1, 3, 32, 32))


@pytest.mark.parametrize(
    ("name", "cut", "last_frozen", "first_trained"),
    [
        ("test_resnet", "layer2", "layer2.0.bn2.bias", "layer3.0.conv1.weight"),
        ("test_resnet", "bn1", "bn1.bias", "layer1.0.conv1.weight"),
        ("test_convnext", "stages.1", "stages.1.blocks.1.gamma", "stages.2.downsample.0.weight"),
        ("test_vit", "blocks.2", "pos_embed", "blocks.3.norm1.weight"),
    ],
)
def test_the_halves_of_any_architecture_make_the_whole(name, cut, last_frozen, first_trained):
    model, found = frozen(name, cut)
    assert not model.get_parameter(last_frozen).requires_grad
    assert model.get_parameter(first_trained).requires_grad
    images = torch.rand(5, 3, 32, 32)
    logits = found.halves.rest(found.halves.front(images))
    assert torch.equal(logits, model(images))
    logits.sum().backward()
    assert all((weight.grad is not None) == weight.requires_grad for weight in model.parameters())


def test_a_cut_inside_a_residual_block_freezes_but_does_not_split():
    model, found = frozen("test_resnet", "layer2.0.conv1")
    assert found.halves is None
    assert not model.layer2[0].conv1.weight.requires_grad
    assert model.layer2[0].conv2.weight.requires_grad
