"""The peer: Ray Tune, OptunaSearch and MLflowLoggerCallback around an ordinary timm loop.

It is started by `benchmarks/speed.py`, which also keeps its Ray off the network.
"""

import argparse
import json
import tempfile
from pathlib import Path

import optuna
import timm
import torch
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.search.optuna import OptunaSearch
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
    for _ in range(config["epochs"]):
        model.train(not config["frozen"])
        for images, labels in train_loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
        metrics = {"acc1": accuracy(model, val_loader)}
        with tempfile.TemporaryDirectory() as folder:
            torch.save((model.state_dict(), optimizer.state_dict()), Path(folder, "state.pt"))
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["frozen", "fine-tuned"])
    parser.add_argument("data")
    arguments = parser.parse_args()
    if arguments.work == "frozen":
        first, trials = [{"lr": 1e-2, "weight_decay": 0.01, "batch_size": 64}], 12
        space = {
            "frozen": True,
            "image_size": 128,
            "epochs": 3,
            "lr": tune.loguniform(1e-3, 1e-1),
            "weight_decay": tune.loguniform(1e-4, 0.3),
            "batch_size": tune.choice([32, 64]),
        }
    else:
        first, trials = [{"lr": rate} for rate in FINE_TUNING_RATES], len(FINE_TUNING_RATES)
        space = {
            "frozen": False,
            "image_size": 64,
            "epochs": 5,
            "lr": tune.choice(FINE_TUNING_RATES),
            "weight_decay": 0.01,
            "batch_size": 64,
        }
    sampler = optuna.samplers.TPESampler(seed=0)
    results = tune.Tuner(
        tune.with_resources(train, {"cpu": 1}),
        param_space={**space, "data": arguments.data},
        tune_config=tune.TuneConfig(
            metric="acc1",
            mode="max",
            num_samples=trials,
            search_alg=OptunaSearch(sampler=sampler, points_to_evaluate=first),
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            storage_path=str(Path("ray_results").resolve()),
            callbacks=[MLflowLoggerCallback("sqlite:///mlflow.db", experiment_name="peer")],
            verbose=0,
        ),
    ).fit()
    scores = [result.metrics_dataframe["acc1"].max() for result in results]
    print(json.dumps({"best": {"value": max(scores)}}))


if __name__ == "__main__":
    main()
