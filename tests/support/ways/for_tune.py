import tempfile
from pathlib import Path

from model import Model
from ray import tune
from ray.tune import report


def function(config):
    model = Model(config["x"])
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            model.epoch = int(Path(folder, "epoch").read_text())
    while model.epoch < 9:
        score = model.step()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "epoch").write_text(str(model.epoch))
            report({"score": score}, checkpoint=tune.Checkpoint.from_directory(folder))
    model.save()


class Class(tune.Trainable):
    def setup(self, config):
        self.model = Model(config["x"])

    def step(self):
        assert self.iteration == self.model.epoch
        return {"score": self.model.step(), "note": "text"}

    def save_checkpoint(self, checkpoint_dir):
        return {"epoch": self.model.epoch}

    def load_checkpoint(self, checkpoint):
        self.model.epoch = checkpoint["epoch"]

    def cleanup(self):
        self.model.save()
