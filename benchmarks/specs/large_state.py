"""A trainer that waits as it would for a GPU, with the state of a ResNet-18 under AdamW."""

import math
import time

import torch
from torchvision.models import resnet18

from tunekit.engine import checkpointer

EPOCH_SECONDS = 0.2


class LargeState:
    """Each epoch is its best so far, which is the dearest case."""

    def __init__(self, params, context):
        if params["save_each_epoch"]:
            checkpointer.LARGE_BYTES = math.inf
        with torch.device("meta"):
            shapes = [weight.shape for weight in resnet18(num_classes=10).parameters()]
        self.x = params["x"]
        self.state = {"epoch": 0, "tensors": [torch.ones(shape) for shape in 3 * shapes]}

    def step(self):
        time.sleep(EPOCH_SECONDS)
        self.state["epoch"] += 1
        return {"score": self.x * self.state["epoch"]}

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state
