"""Two interlocking spirals. The trainer imports this from beside its own file."""

import torch


def spirals(count, seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 2
    radius = torch.rand(count, generator=generator)
    angle = (3 * radius + labels) * torch.pi
    points = 5 * radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
    return points + 0.1 * torch.randn(count, 2, generator=generator), labels
