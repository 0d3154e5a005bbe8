"""A trainer whose epoch is a second of sleep."""

import os
import time


class Sleeper:
    def __init__(self, params, context):
        self.x = params["x"]

    def step(self):
        time.sleep(1)
        return {"score": self.x, "slot": os.getppid()}

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass
