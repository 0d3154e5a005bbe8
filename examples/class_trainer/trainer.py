"""A trainer class. Its trials can be paused, and promoted later from their checkpoints."""

import torch
from spirals import spirals
from torch import nn


class SpiralTrainer:
    def __init__(self, params, context):
        self.device = context.device
        width = params["width"]
        layers = [nn.Linear(2, width), nn.GELU()]
        for _ in range(params["depth"] - 1):
            layers += [nn.Linear(width, width), nn.GELU()]
        self.model = nn.Sequential(*layers, nn.Linear(width, 2)).to(self.device)
        chosen, weights = params["optimizer"], self.model.parameters()
        if chosen["name"] == "sgd":
            self.optimizer = torch.optim.SGD(weights, params["lr"], chosen["momentum"])
        else:
            self.optimizer = torch.optim.Adam(weights, params["lr"])

    def step(self):
        points, labels = self.data(seed=0)
        for batch in torch.randperm(len(points)).split(32):
            loss = nn.functional.cross_entropy(self.model(points[batch]), labels[batch])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        return {"accuracy": self.accuracy(seed=1), "loss": loss}

    def state_dict(self):
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state):
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])

    def test(self):
        return {"accuracy": self.accuracy(seed=2)}

    def export(self, folder):
        torch.save(self.model.state_dict(), folder / "weights.pt")

    def data(self, seed):
        return [tensor.to(self.device) for tensor in spirals(1000, seed)]

    @torch.no_grad()
    def accuracy(self, seed):
        points, labels = self.data(seed)
        return (self.model(points).argmax(dim=1) == labels).float().mean()
