"""A trainer whose right results are known, and that notes each epoch that it trains."""

import os
import time
from pathlib import Path


def right_score(x, epochs):
    return sum((1 - (x - 0.7) ** 2) / 2**epoch for epoch in range(1, epochs + 1))


class Walker:
    def __init__(self, params, context=None):
        self.x, self.state = params["x"], {"epoch": 0, "score": 0.0}

    def step(self):
        time.sleep(0.4)
        epoch = self.state["epoch"] + 1
        score = self.state["score"] + (1 - (self.x - 0.7) ** 2) / 2**epoch
        self.state = {"epoch": epoch, "score": score}
        with Path(os.environ["SOAK_LOG"]).open("a") as log:
            log.write(f"{self.x!r} {epoch} {os.getpid()}\n")
        return dict(self.state)

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state
