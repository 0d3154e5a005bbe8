"""The peer: Ray Tune, OptunaSearch and MLflowLoggerCallback around an ordinary timm loop.

It is started by `speed.py` and `race.py`, which also keep its Ray off the network.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import optuna
import timm
import torch
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

FINE_TUNING_RATES = [2e-4, 5e-4, 1e-3, 2e-3]


def loaders(config, model):
    size, cfg = config["image_size"], model.pretrained_cfg
    finish = [transforms.ToTensor(), transforms.Normalize(cfg["mean"], cfg["std"])]
    plain = [transforms.Resize(size), transforms.CenterCrop(size)]
    light = [transforms.RandomResizedCrop(size, (0.6, 1.0)), transforms.RandomHorizontalFlip()]
    augment = plain if config["frozen"] else light
    train = ImageFolder(f"{config['data']}/train", transforms.Compose(augment + finish))
    val = ImageFolder(f"{config['data']}/val", transforms.Compose(plain + finish))
    return DataLoader(train, config["batch_size"], shuffle=True), DataLoader(val, 64)


@torch.no_grad()
def accuracy(model, loader):
    model.eval()
    right = sum((model(images).argmax(1) == labels).sum().item() for images, labels in loader)
    return right / len(loader.dataset)


def train(config):
    torch.manual_seed(0)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=5)
    if config["frozen"]:
        model.requires_grad_(False)
        model.get_classifier().requires_grad_(True)
    train_loader, val_loader = loaders(config, model)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, config["lr"], weight_decay=config["weight_decay"])
    steps = config["epochs"] * len(train_loader)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    smoothing = config.get("label_smoothing", 0.0)
    for _ in range(config["epochs"]):
        model.train(not config["frozen"])
        for images, labels in train_loader:
            optimizer.zero_grad()
            cross_entropy(model(images), labels, label_smoothing=smoothing).backward()
            optimizer.step()
            schedule.step()
        metrics = {"acc1": accuracy(model, val_loader), "at": time.time()}
        with tempfile.TemporaryDirectory() as folder:
            torch.save((model.state_dict(), optimizer.state_dict()), Path(folder, "state.pt"))
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))


def frozen():
    """The space, the first points, the number of trials and the scheduler."""
    space = {"frozen": True, "image_size": 128, "epochs": 3, "lr": tune.loguniform(1e-3, 1e-1)}
    space |= {"weight_decay": tune.loguniform(1e-4, 0.3), "batch_size": tune.choice([32, 64])}
    return space, [{"lr": 1e-2, "weight_decay": 0.01, "batch_size": 64}], 12, None


def fine_tuned():
    space = {"frozen": False, "image_size": 64, "epochs": 5, "lr": tune.choice(FINE_TUNING_RATES)}
    space |= {"weight_decay": 0.01, "batch_size": 64}
    return space, [{"lr": rate} for rate in FINE_TUNING_RATES], len(FINE_TUNING_RATES), None


def race():
    space = {"frozen": False, "image_size": 64, "epochs": 9, "lr": tune.loguniform(1e-4, 1e-2)}
    space |= {"weight_decay": tune.loguniform(1e-4, 0.3), "batch_size": tune.choice([32, 64])}
    space |= {"label_smoothing": tune.uniform(0, 0.2)}
    first = {"lr": 1e-3, "weight_decay": 0.01, "batch_size": 64, "label_smoothing": 0.1}
    return space, [first], 16, ASHAScheduler(max_t=9, grace_period=1, reduction_factor=3)


WORKS = {"frozen": frozen, "fine-tuned": fine_tuned, "race": race}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=WORKS)
    parser.add_argument("data")
    arguments = parser.parse_args()
    space, first, trials, scheduler = WORKS[arguments.work]()
    sampler = optuna.samplers.TPESampler(seed=0)
    results = tune.Tuner(
        tune.with_resources(train, {"cpu": 1}),
        param_space={**space, "data": arguments.data},
        tune_config=tune.TuneConfig(
            metric="acc1",
            mode="max",
            num_samples=trials,
            search_alg=OptunaSearch(sampler=sampler, points_to_evaluate=first),
            scheduler=scheduler,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            storage_path=str(Path("ray_results").resolve()),
            callbacks=[MLflowLoggerCallback("sqlite:///mlflow.db", experiment_name="peer")],
            verbose=0,
        ),
    ).fit()
    epochs = [e for each in results for e in each.metrics_dataframe[["at", "acc1"]].values.tolist()]
    print(json.dumps({"best": {"value": max(score for _, score in epochs)}, "epochs": epochs}))


if __name__ == "__main__":
    main()
