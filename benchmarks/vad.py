"""Video anomaly detection beside its reference, and its criterion. See docs/benchmarks.md.

python benchmarks/vad.py [reference] [recipes] [students] [searches] [raw] [criterion]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from dense import data
from measure import measure
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from speed import peer, search
from trials import build, trial_of

SEEDS, TRIALS = range(5), 12
MODELS, DRAWS = 24, 100
NO_FOLDS = {"data.folds": None}
STUDENTS = {
    "alone": ("vad", {"space.streams": "first"}),
    "distilled": ("vad_distil", {"space.teacher": "{}"}),
}
ONE = {"ensemble": 1}
RECIPES = {
    "the defaults": {},
    "one model": ONE,
    "one model, without scene_swap": ONE | {"scene_swap": 0},
    "one model, without discount_scene": ONE | {"discount_scene": False},
    "one model, without either": ONE | {"scene_swap": 0, "discount_scene": False},
    "one model, attention": ONE | {"model": {"name": "attention"}},
    "one model, PEL4VAD": ONE | {"model": {"name": "pel"}, "loss": {"name": "pel"}},
}


def tell(name, tests):
    each = ", ".join(f"{test['frame_auc']:.3f}" for test in tests)
    keys = [key for key in ("frame_auc", "anomalous_auc", "video_auc") if key in tests[0]]
    means = ", ".join(f"{key} {np.mean([test[key] for test in tests]):.3f}" for key in keys)
    print(f"{name}: test {means} ({each})", flush=True)


def reference():
    runs = [measure(peer("mil.py", data("ucf_crime"), str(seed))) for seed in SEEDS]
    tell("untuned MIL", [run.result for run in runs])


def untuned(source, overrides, changes, seed, folder):
    """Return the test metrics of a spec's defaults, trained on all training videos."""
    trainer, params, context = trial_of(source, overrides | NO_FOLDS, data("ucf_crime"))
    model = build(trainer, params | changes, replace(context, seed=seed))
    while not model.is_done():
        model.step()
    Path(folder).mkdir()
    with mock.patch("tunekit.tasks.vad.plots.pictures", return_value=[]):
        model.export(Path(folder))
    return model.test()


def recipes():
    """The shipped defaults, and parts of them."""
    for name, changes in RECIPES.items():
        with tempfile.TemporaryDirectory() as folder:
            tell(name, [untuned("vad", {}, changes, s, f"{folder}/{s}") for s in SEEDS])


def students():
    """Untuned students, and how far their difference depends on the choice of test videos."""
    with tempfile.TemporaryDirectory() as root:
        for seed in SEEDS:
            untuned("vad", {}, {}, seed, f"{root}/teacher{seed}")
        frames = {}
        for name, (source, overrides) in STUDENTS.items():
            tests = []
            for seed in SEEDS:
                given = {key: v.format(f"{root}/teacher{seed}") for key, v in overrides.items()}
                tests.append(untuned(source, given, {}, seed, folder := f"{root}/{name}{seed}"))
                table = pd.read_parquet(f"{folder}/frame_scores.parquet")
                table = table[table["split"] == "test"].astype({"anomalous": bool})
                frames.setdefault(name, []).append(table[::16])
            tell(f"untuned, {name}", tests)
    videos, rng, gains = pd.factorize(frames["alone"][0]["video"])[0], np.random.default_rng(0), []
    for _ in range(DRAWS):
        weights = rng.multinomial(count := videos.max() + 1, np.full(count, 1 / count))[videos]
        alone, distilled = (
            np.mean([roc_auc_score(t["anomalous"], t["score"], sample_weight=weights) for t in ts])
            for ts in frames.values()
        )
        gains.append(distilled - alone)
    print(f"the gain has a standard error of {np.std(gains):.3f} over the test videos")


def searches():
    """A seed decides the folds, the proposals and the training."""
    with tempfile.TemporaryDirectory() as folder:
        kinds = {
            "teacher": ["vad", "--out", f"{folder}/{{}}"],
            "student alone": ["vad", "space.streams=first"],
            "distilled student": ["vad_distil", f"space.teacher={folder}/{{}}"],
        }
        common = ["--data", data("ucf_crime"), f"search.trials={TRIALS}", "tracking=false"]
        for name, words in kinds.items():
            commands = [
                search(*(word.format(seed) for word in words), *common, f"search.seed={seed}")
                for seed in SEEDS
            ]
            tell(name, [measure(c).result["best"]["test"] for c in commands])


def raw():
    """The whole command on raw videos, with the portfolio's features and with ResNet-18's."""
    for backbone in ("auto", "resnet18.a1_in1k"):
        words = ["--data", data("upcam"), f"data.backbone={backbone}", "search.trials=4"]
        run = measure(search("vad", *words, "search.time=5m", "tracking=false"))
        tell(f"{backbone}, in {run.seconds:.0f} s", [run.result["best"]["test"]])


def criterion():
    """How each criterion, over the folds, ranks models with random settings."""
    trainer, params, context = trial_of("vad", {}, data("ucf_crime"))
    rng, found = np.random.default_rng(0), []
    for seed in range(MODELS):
        drawn = {
            "model": {"name": str(rng.choice(["attention", "mlp"]))},
            "loss": {"name": str(rng.choice(["bce", "top_k", "rtfm"]))},
            "streams": str(rng.choice(["all", "rgb", "flow"])),
            "scene_swap": rng.uniform(),
            "lr": 10 ** rng.uniform(-4, -2.5),
        }
        model = build(trainer, params | drawn, replace(context, seed=seed))
        found.append(([model.step() for _ in range(context.epochs)][-1], model.test()))
    for name in ("video_auc", "smooth_auc", "moment_auc"):
        scores = [val[name] for val, _ in found]
        for key in ("frame_auc", "anomalous_auc"):
            agreement = spearmanr(scores, [test[key] for _, test in found])[0]
            print(f"{name}: rank correlation {agreement:.2f} with test {key}")


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (reference, recipes, students, searches, raw, criterion)
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
