import argparse
import time

from model import Model

parser = argparse.ArgumentParser()
parser.add_argument("--x", type=float)
parser.add_argument("--epochs", type=int)
args = parser.parse_args()

model = Model(args.x)
for epoch in range(args.epochs):
    print(f"epoch {epoch}, score: {model.step()}")
    time.sleep(0.01)
model.save()
