"""Video anomaly detection beside its reference, and its criterion. See docs/benchmarks.md.

python benchmarks/vad.py [reference] [searches] [criterion]
"""

import sys
import tempfile
from dataclasses import replace

import numpy as np
from dense import data
from measure import measure
from scipy.stats import spearmanr
from speed import peer, search
from trials import build, trial_of

from tunekit.tasks.vad import metrics

SEEDS, TRIALS = range(3), 32
MODELS, DRAWS = 24, 200


def tell(name, scores):
    each = ", ".join(f"{score:.3f}" for score in scores)
    print(f"{name}: test frame_auc {np.mean(scores):.3f} ({each})", flush=True)


def reference():
    runs = [measure(peer("mil.py", data("ucf_crime"), str(seed))) for seed in SEEDS]
    tell("untuned MIL", [run.result["frame_auc"] for run in runs])


def searches():
    """A seed decides the validation split, the proposals and the training."""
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
            tell(name, [measure(c).result["best"]["test"]["frame_auc"] for c in commands])


def random_models():
    """The validation outcomes and the test metrics of each."""
    trainer, params, context = trial_of("vad", {}, data("ucf_crime"))
    rng = np.random.default_rng(0)
    for seed in range(MODELS):
        drawn = {
            "model": {"name": str(rng.choice(["attention", "mlp"]))},
            "loss": {"name": str(rng.choice(["bce", "top_k", "rtfm"]))},
            "streams": str(rng.choice(["all", "rgb", "flow"])),
            "lr": 10 ** rng.uniform(-4.5, -2.5),
        }
        model = build(trainer, params | drawn, replace(context, seed=seed))
        for _ in range(context.epochs):
            model.loop.train_epoch()
        with model.loop.evaluating():
            outcomes = model.module.outcomes("val")
        yield metrics.by_video(outcomes), model.test()


def criterion():
    """How each criterion ranks models, on draws of a few of the validation videos."""
    found, tests = zip(*random_models(), strict=True)
    labels, rng = found[0][0], np.random.default_rng(0)
    kinds = [np.flatnonzero(labels == label) for label in (False, True)]
    criteria = {"video_auc": metrics.roc_auc_score, "smooth_auc": metrics.smooth_auc}
    for each in (4, 8, min(map(len, kinds))):
        draws = [np.hstack([rng.permutation(k)[:each] for k in kinds]) for _ in range(DRAWS)]
        for name, score in criteria.items():
            table = np.array([[score(labels[d], s[d]) for _, s in found] for d in draws]).round(12)
            tied = np.mean((table == table.max(axis=1, keepdims=True)).sum(axis=1) > 1)
            agreement = {
                key: np.mean(
                    np.nan_to_num([spearmanr(r, [t[key] for t in tests])[0] for r in table])
                )
                for key in ("video_auc", "frame_auc")
            }
            told = ", ".join(f"{value:.2f} with test {key}" for key, value in agreement.items())
            print(
                f"{2 * each} videos, {name}: the best ties in {tied:.0%}; rank correlation {told}"
            )


if __name__ == "__main__":
    parts = {"reference": reference, "searches": searches, "criterion": criterion}
    for part in sys.argv[1:] or parts:
        parts[part]()
