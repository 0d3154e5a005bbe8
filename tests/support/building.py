"""Build a built-in task's trainer as a trial would, without Ray, Optuna or MLflow."""

from pathlib import Path
from unittest import mock

from tunekit.contract import Context, Recorder
from tunekit.data.cache import cache_folder, digest
from tunekit.driver.specs import prepare
from tunekit.spec.loading import load_spec
from tunekit.spec.reading import read_document
from tunekit.tasks.registry import SCHEMAS, TASKS

PARTS = Path(__file__).with_name("parts.py")
TINY = {"backbone": "test_resnet", "pretrained": False, "image_size": 16, "batch_size": 16}
SHORT = {"search.epochs": 4, "search.epoch_size": 48, "data.val_fraction": 0.05}
DENSE = TINY | {"image_size": 64, "batch_size": 4, "width": 32, "lr": 0.005}
DENSE_SHORT = {"search.epochs": 4, "search.epoch_size": 8, "data.val_fraction": 0.03}
ROUNDS = {"round_size": 2, "round_epochs": 2, "min_batches": 1, "pool_size": 30, "passes": 4}
CAMPAIGN = {
    "search.epochs": 4,
    "data.first_labels": 6,
    "data.label_budget": 14,
    "data.val_limit": 20,
}


class Logs(Recorder):
    def __init__(self):
        self.steps, self.images = {}, {}

    def log(self, values, step):
        self.steps.setdefault(step, {}).update(values)

    def log_image(self, name, image):
        self.images[name] = image


def build(task, space, overrides=(), **context):
    return builder(task, space, overrides)(**context)


def builder(task, space, overrides=()):
    """Prepare as the driver does, and return a function that builds a trainer as each job does."""
    document = read_document({"task": task, "space": space}, overrides)
    spec = TASKS[task].with_default_metric(load_spec(document, SCHEMAS))
    spec = TASKS[task].with_defaults(spec, TASKS[task].defaults(spec, False))
    prepared = prepare(spec)

    def trainer(**context):
        context = {"recorder": Logs(), "seed": spec.search.seed} | context
        told = Context(
            epochs=prepared.epochs, cache=cache_folder(), settings=prepared.settings, **context
        )
        return prepared.trainer.load()(spec.space.baseline(), told)

    return trainer


def classifier(overrides=None, context=None, **space):
    """A tiny one, with epochs of three steps, on the built-in sample."""
    timm = {} if "model" in space else TINY
    short = {"search.epochs": 4} if "dataset" in space else SHORT
    space = {"image_size": 16, "batch_size": 16} | timm | space
    return build("classification", space, short | (overrides or {}), **context or {})


def campaign(overrides=None, context=None, **space):
    """A small one, of four steps, on the built-in sample."""
    return build("active_learning", ROUNDS | space, CAMPAIGN | (overrides or {}), **context or {})


def part(name, **settings):
    return {"name": f"{PARTS}:{name}", **settings}


def without_video_plots():
    """Spares the export of a `vad` trainer its plots, which take seconds."""
    return mock.patch("tunekit.tasks.vad.plots.pictures", return_value=[])


def weights_digest(trainer):
    weights = trainer.state_dict()["weights"].values()
    return digest(weight.cpu().contiguous().numpy().tobytes() for weight in weights)
