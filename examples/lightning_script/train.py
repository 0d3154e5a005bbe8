"""A Lightning script. The three lines that name `TunekitCallback` are all that was added."""

import argparse

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tunekit.callbacks.lightning import TunekitCallback


class Classifier(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_acc", (self.layers(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.001)
parser.add_argument("--epochs", type=int, default=9)
args = parser.parse_args()

pixels, digits = map(torch.tensor, load_digits(return_X_y=True))
pixels = pixels.float() / 16
train = DataLoader(TensorDataset(pixels[:1400], digits[:1400]), batch_size=64, shuffle=True)
val = DataLoader(TensorDataset(pixels[1400:], digits[1400:]), batch_size=400)
trainer = lightning.Trainer(max_epochs=args.epochs, callbacks=[TunekitCallback()])
trainer.fit(Classifier(args.lr), train, val, ckpt_path=TunekitCallback.checkpoint())
