"""The trainer of the search beside it. It counts its epochs in a file of its own folder."""

from pathlib import Path


class Trainer:
    def __init__(self, params, context):
        self.x = params["x"]

    def step(self):
        if self.x < 0.2:
            raise ValueError("x is too low")
        with Path("epochs.txt").open("a") as file:
            print(self.x, file=file)
        return {"score": self.x * len(Path("epochs.txt").read_text().split())}

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass

    def test(self):
        return {"score": self.x}

    def export(self, folder):
        (folder / "x.txt").write_text(str(self.x))
