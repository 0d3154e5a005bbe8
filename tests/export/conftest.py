"""A winner of each task, trained once, with its validation files and what evaluation said."""

from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from support.building import PARTS
from support.videos import write_video
from support.winners import won, write_photos

from tunekit.data.cache import cache_folder
from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import walk
from tunekit.tasks.dense.sample import sample_folder
from tunekit.tasks.segmentation.data import find_pairs
from tunekit.tasks.segmentation.model import strips
from tunekit.tasks.segmentation.settings import SegmentationData

CLASSES = ["=1+1", "no", "<b>é"]


class Won(NamedTuple):
    folder: Path
    data: Path
    metrics: dict
    files: list[str]
    answers: list
    """Of evaluation, for each of `files`."""


def classes(folder, task="classification", **overrides):
    data = write_photos(folder.with_name(f"{task}-photos"), CLASSES)
    overrides |= {"data.path": str(data), "data.val_fraction": 0.25, "data.test_fraction": 0.15}
    trainer, metrics = won(folder, task, {"dropout": 0.2}, overrides, epochs=2)
    module = getattr(trainer, "module", None) or trainer.learner.pool.module
    with trainer.loop.evaluating():
        logits = torch.cat([logits for logits, _ in module.predictions("val")])
    everything = list(walk(data, IMAGE_SUFFIXES))
    files = [everything[row] for row in module.splits["val"]]
    return Won(folder, data, metrics, files, logits.double().softmax(1).tolist())


def boxes(folder):
    trainer, metrics = won(folder, "detection", epochs=2)
    data, module = sample_folder(cache_folder()), trainer.module
    with trainer.loop.evaluating():
        outcomes = module.outcomes(module.splits["val"])
    files = [str(data / str(module.dataset.names[row])) for row in outcomes]
    return Won(folder, data, metrics, files, [found for _, found in outcomes.values()])


def masks(folder):
    trainer, metrics = won(folder, "segmentation", {"crop_size": 48}, epochs=2)
    module, files, answers = trainer.module, [], []
    pairs = find_pairs(SegmentationData(), cache_folder())
    with trainer.loop.evaluating():
        for row, _, logits in module.predictions(module.splits["val"]):
            parts = strips(logits, module.dataset.mask(row).shape)
            answers.append(torch.cat([part.max(0).indices for _, part in parts]).numpy())
            files.append(str(pairs.files[row]))
    return Won(folder, pairs.root, metrics, files, answers)


def videos(folder):
    data = folder.with_name("videos")
    for number in range(4):
        write_video(data / f"normal/{number}.mp4", [40] * 30)
        write_video(data / f"anomalous/{number}x.mp4", [40] * 10 + [200] * 12 + [40] * 11)
    extraction = {"data.extractor": f"{PARTS}:Brightness", "data.snippet": 4, "data.image_size": 16}
    overrides = {"data.path": str(data), "data.val_fraction": 0.25, **extraction}
    trainer, metrics = won(folder, "vad", {"lr": 0.02, "discount_scene": True}, overrides, epochs=6)
    module = trainer.module
    with trainer.loop.evaluating():
        scores = module.snippet_scores("val")
    clips = [module.dataset.clips[row] for row in module.splits["val"]]
    answers = [outcome.scores for outcome in module.outcomes_of(clips, scores)]
    files = [str(data / module.dataset.clips[row].name) for row in module.splits["val"]]
    return Won(folder, data, metrics, files, answers)


@pytest.fixture(scope="session")
def _trained(tmp_path_factory):
    return tmp_path_factory.mktemp("winners"), {}


@pytest.fixture
def winner(_trained, shared_cache):
    """A function from a task to its `Won`."""
    home, found = _trained
    makers = {
        "classification": classes,
        "detection": boxes,
        "segmentation": masks,
        "vad": videos,
        "active_learning": lambda f: classes(f, "active_learning", **{"data.label_budget": 10}),
    }

    def of(task):
        found[task] = found.get(task) or makers[task](home / task)
        return found[task]

    return of
