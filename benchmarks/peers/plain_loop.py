"""The loop of the detection and segmentation references."""

import json
import time

import torch

EPOCHS = 6


def run(build, loader, loss, evaluate):
    """`loader` takes a split's name, and `loss` the model, the images and their labels."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, train, seconds = build(), loader("train"), []
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, EPOCHS * len(train))
    for _ in range(EPOCHS):
        began = time.perf_counter()
        model.train()
        for images, labels in train:
            optimizer.zero_grad()
            loss(model, images, labels).backward()
            optimizer.step()
            schedule.step()
        val = evaluate(model, loader("val"))
        seconds.append(time.perf_counter() - began)
    test = evaluate(model, loader("test"))
    print(json.dumps({"seconds": seconds, "val": val, "test": test}))
