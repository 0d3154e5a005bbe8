"""An ordinary argparse script that trains a perceptron on MNIST, for `commands.py`."""

import argparse

import numpy as np
import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--data", required=True)
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--momentum", type=float, default=0.5)
parser.add_argument("--dropout", type=float, default=0.25)
parser.add_argument("--weight_decay", type=float, default=1e-4)
parser.add_argument("--width", type=int, default=128)
parser.add_argument("--epochs", type=int, default=9)
args = parser.parse_args()

torch.manual_seed(0)
with np.load(args.data) as arrays:
    pixels, digits = torch.tensor(arrays["pixels"]) / 255, torch.tensor(arrays["digits"])
hidden = [nn.Linear(784, args.width), nn.ReLU(), nn.Dropout(args.dropout)]
hidden += [nn.Linear(args.width, args.width), nn.ReLU(), nn.Dropout(args.dropout)]
model = nn.Sequential(*hidden, nn.Linear(args.width, 10))
optimizer = torch.optim.SGD(
    model.parameters(), args.lr, args.momentum, weight_decay=args.weight_decay
)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.7)
for epoch in range(1, args.epochs + 1):
    model.train()
    for batch in torch.randperm(50_000).split(64):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(pixels[batch]), digits[batch]).backward()
        optimizer.step()
    schedule.step()
    with torch.no_grad():
        accuracy = (model.eval()(pixels[50_000:]).argmax(1) == digits[50_000:]).float().mean()
    print(f"epoch {epoch}, val_acc: {accuracy:.4f}")
torch.save(model.state_dict(), "mnist.pt")
