"""A data set of one's own: tell rising from falling sequences, of any length."""

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence


class Trends(torch.utils.data.Dataset):
    classes = ("falling", "rising")

    def __init__(self, split, noise):
        self.first = {"train": 0, "val": 10_000, "test": 20_000}[split]
        self.noise = noise

    def __len__(self):
        return 400

    def __getitem__(self, index):
        generator = torch.Generator().manual_seed(self.first + index)
        label, length = index % 2, 5 + index % 13
        trend = torch.linspace(-1, 1, length) * (1 if label else -1)
        values = trend + self.noise * torch.randn(length, generator=generator)
        return {"values": values[:, None], "label": label}


def pad(samples):
    values = [sample["values"] for sample in samples]
    return {
        "values": pad_sequence(values, batch_first=True),
        "lengths": torch.tensor([len(sequence) for sequence in values]),
        "label": torch.tensor([sample["label"] for sample in samples]),
    }


class Recurrent(nn.Module):
    def __init__(self, num_classes, width):
        super().__init__()
        self.reader, self.head = nn.GRU(1, width, batch_first=True), nn.Linear(width, num_classes)

    def forward(self, batch):
        states, _ = self.reader(batch["values"])
        return self.head(states[torch.arange(len(states)), batch["lengths"] - 1])
