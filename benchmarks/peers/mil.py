"""Untuned MIL ranking on both streams of ucf_crime, with the settings of Sultani et al. (2018)."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

EPOCHS, PAIRS, PENALTY = 75, 30, 8e-5


def features(root, name):
    streams = [np.load(root / stream / f"{name}.npy") for stream in ("all_rgbs", "all_flows")]
    return torch.from_numpy(np.hstack(streams)).float()


def lines(root, file):
    return list(dict.fromkeys((root / file).read_text().splitlines()))


def train(root):
    anomalous, normal = (
        torch.stack([features(root, name) for name in lines(root, f"train_{kind}.txt")])
        for kind in ("anomaly", "normal")
    )
    layers = [nn.Linear(anomalous.shape[2], 512), nn.ReLU(), nn.Dropout(0.6)]
    layers += [nn.Linear(512, 32), nn.ReLU(), nn.Dropout(0.6), nn.Linear(32, 1), nn.Sigmoid()]
    model = nn.Sequential(*layers, nn.Flatten(-2))
    optimizer = torch.optim.Adagrad(model.parameters(), 1e-3, weight_decay=1e-3)
    count = min(len(anomalous), len(normal))
    for _ in range(EPOCHS):
        orders = (torch.randperm(len(kind))[:count].split(PAIRS) for kind in (anomalous, normal))
        for first, second in zip(*orders, strict=True):
            a, n = model(anomalous[first]), model(normal[second])
            ranking = (1 - a.amax(dim=1) + n.amax(dim=1)).relu()
            optimizer.zero_grad()
            (ranking + PENALTY * (a.diff().square().sum(dim=1) + a.sum(dim=1))).mean().backward()
            optimizer.step()
    return model.eval()


@torch.no_grad()
def frame_auc(model, root):
    truths, scores = [], []
    for line in lines(root, "test_anomalyv2.txt") + lines(root, "test_normalv2.txt"):
        name, rest = re.split(r"[| ]", line, maxsplit=1)
        frames, *bounds = map(int, re.findall(r"(?<![-\d])\d+", rest))
        truths.append(np.zeros(frames, bool))
        for first, last in zip(bounds[::2], bounds[1::2], strict=True):
            truths[-1][first - 1 : last] = True
        segments = model(features(root, name)).numpy()
        scores.append(segments[np.arange(frames) * len(segments) // frames])
    return roc_auc_score(np.concatenate(truths), np.concatenate(scores))


if __name__ == "__main__":
    torch.manual_seed(int(sys.argv[2]))
    print(json.dumps({"frame_auc": frame_auc(train(Path(sys.argv[1])), Path(sys.argv[1]))}))
