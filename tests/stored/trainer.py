"""The trainer of the searches beside it."""


class Trainer:
    def __init__(self, params, context):
        self.x, self.epoch = params["x"], 0

    def step(self):
        if self.x < 0.2:
            raise ValueError("x is too low")
        self.epoch += 1
        return {"score": self.x * self.epoch}

    def state_dict(self):
        return {"epoch": self.epoch}

    def load_state_dict(self, state):
        self.epoch = state["epoch"]

    def test(self):
        return {"score": self.x}

    def export(self, folder):
        (folder / "x.txt").write_text(str(self.x))
