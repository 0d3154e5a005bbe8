"""A trainer that does nothing."""


class Idle:
    def __init__(self, params, context):
        self.x = params["x"]

    def step(self):
        return {"score": self.x}

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass
