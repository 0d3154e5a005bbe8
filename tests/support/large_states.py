"""A trainer whose state is large enough for its epochs to wait for a checkpoint."""

import math
import os
import time

import torch

from tunekit.engine import checkpointer
from tunekit.engine.process import TimeIsUp


class Large:
    """Its weights hold the number of its epoch, and its score is best in the epoch `peak`.

    Epochs wait for `unsaved` seconds however quick the disk is, and by default for ever.
    """

    def __init__(self, params, context):
        checkpointer._TRAINING_PER_SAVE = 10**9  # With infinity, a save need not be timed.
        checkpointer.MAX_UNSAVED_SECONDS = params.get("unsaved", math.inf)
        self.params, self.context = params, context
        self.weights = torch.zeros(checkpointer.LARGE_BYTES // 4)
        self.scores = []
        self.is_resumed = False

    def step(self):
        epoch = int(self.weights.add_(1)[0])
        time.sleep(0 if self.is_resumed else self.params.get("sleep", 0))
        print("epoch", epoch)
        match self.params.get("fault") if epoch == 6 and not self.is_resumed else None:
            case "raise":
                raise RuntimeError("it broke")
            case "memory":
                raise torch.OutOfMemoryError("CUDA out of memory")
            case "die":
                os._exit(1)
            case "time":
                raise TimeIsUp
            case "notice":
                (self.context.cache.parent / "notice").touch()
        self.scores.append(-abs(epoch - self.params.get("peak", self.context.epochs)))
        return {"score": self.scores[-1]}

    def state_dict(self):
        return {"model": {"weights": self.weights}, "scores": self.scores}

    def load_state_dict(self, state):
        self.weights, self.scores = state["model"]["weights"], state["scores"]
        self.is_resumed = True

    def test(self):
        return {"epoch": self.weights[-1]}


class WithAParameter(Large):
    def state_dict(self):
        return super().state_dict() | {"bias": torch.nn.Parameter(self.weights[:1])}


class InAFile(Large):
    def state_dict(self):
        torch.save(super().state_dict(), "state.pt")
        return "state.pt"
