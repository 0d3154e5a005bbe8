"""A function for Ray Tune, with checkpoints. It knows nothing of tunekit."""

import tempfile
from pathlib import Path

import torch
from ray import tune
from sklearn.datasets import load_digits
from torch import nn


def train_digits(config):
    pixels, digits = map(torch.tensor, load_digits(return_X_y=True))
    pixels = pixels.float() / 16
    model = nn.Sequential(nn.Linear(64, config["width"]), nn.ReLU(), nn.Linear(config["width"], 10))
    optimizer = torch.optim.SGD(model.parameters(), config["lr"], momentum=0.9)

    start = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            start, weights, momentum = torch.load(Path(folder, "state.pt"))
        model.load_state_dict(weights)
        optimizer.load_state_dict(momentum)

    for epoch in range(start, 9):
        for batch in torch.randperm(1400).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(pixels[batch]), digits[batch]).backward()
            optimizer.step()
        loss = nn.functional.cross_entropy(model(pixels[1400:]), digits[1400:]).item()
        with tempfile.TemporaryDirectory() as folder:
            state = epoch + 1, model.state_dict(), optimizer.state_dict()
            torch.save(state, Path(folder, "state.pt"))
            tune.report({"loss": loss}, checkpoint=tune.Checkpoint.from_directory(folder))
