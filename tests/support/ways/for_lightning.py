import sys

import lightning
import torch
from model import Model

from tunekit.callbacks.lightning import TunekitCallback


class Module(lightning.LightningModule):
    """Its epoch is a buffer, so it is right only if the checkpoint has been loaded."""

    def __init__(self, x):
        super().__init__()
        self.x, self.weight = x, torch.nn.Parameter(torch.zeros(1))
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def training_step(self, batch):
        self.steps += 1
        return self.weight.sum()

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.log("score", Model(self.x, int(self.steps) // 2 - 1).step(), prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def train(params):
    trainer = lightning.Trainer(max_epochs=9, callbacks=[TunekitCallback()], logger=False)
    batches = [torch.utils.data.DataLoader(range(count)) for count in (2, 1)]
    trainer.fit(Module(params["x"]), *batches, ckpt_path=TunekitCallback.checkpoint())
    Model(params["x"]).save()


if __name__ == "__main__":
    train({"x": float(sys.argv[1])})
