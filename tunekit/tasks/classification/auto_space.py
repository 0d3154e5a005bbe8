"""The space that `backbone: auto` and `scheduler: stages` stand for."""

from collections.abc import Sequence
from typing import Any

from tunekit.models.portfolio import (
    SCRATCH_CNN,
    are_at_hand,
    entry_for,
    fetch_weights,
    pretrained_names,
)
from tunekit.spec.document import did_you_mean
from tunekit.spec.model import Spec
from tunekit.spec.space import Group
from tunekit.tasks.base.settings import AUTO, has_published_weights, refuse_conflicts
from tunekit.tasks.base.stages import DEPTHS
from tunekit.tasks.classification.settings import ClassificationParams

SAMPLES = tuple(2**power for power in range(8, 18))
USUAL_RATES = {"lr": 3e-4, "trunk_lr": 1e-4}
"""The defaults that spare a fitted head and any backbone. A stage replaces these, and no others."""
PROBE_KEYS = ("backbone", "image_size", "freeze", "head", "samples", "tta", "augment", "balanced")
"""The settings that a probe has, besides those that are the same for all trials."""

_OWN_TRAINING = ("model", "dataset", "loss", "hooks", "transform")
"""The user's own part for one of these would play no part in a fitted head."""
_FINE_TUNING = {
    "lr": {"loguniform": [1e-4, 1e-2], "default": USUAL_RATES["lr"]},
    "trunk_lr": {"loguniform": [1e-5, 2e-3], "default": USUAL_RATES["trunk_lr"]},
    "layer_decay": {"uniform": [0.7, 1], "default": 0.9},
}


def can_probe(space: Group) -> bool:
    """Whether `space` has trials that fit a head on a frozen backbone, as the stages need."""
    has_own_training = any(map(space.parts, _OWN_TRAINING))
    has_probes = "all" in space.extremes("freeze") and "logistic" in space.extremes("head")
    return has_probes and _is_pretrained(space) and not has_own_training


def has_only_probes(space: Group) -> bool:
    """Whether every trial of `space` fits a head on a frozen backbone, and so has no epochs."""
    return space.extremes("freeze") == ["all"] and space.extremes("head") == ["logistic"]


def is_known_to_work(space: Group) -> bool:
    """Whether all models of `space` are the portfolio's, downloaded, at usual sizes and depths."""
    is_at_hand = are_at_hand(set(space.extremes("backbone")) - {SCRATCH_CNN})
    has_usual_cuts = set(space.extremes("freeze")) <= {"all", *DEPTHS}
    has_usual_sizes = min(space.extremes("image_size")) >= 32
    return is_at_hand and has_usual_cuts and has_usual_sizes and _is_pretrained(space)


def auto_space(spec: Spec, has_gpu: bool) -> dict[str, Any]:
    """Return ranges and values, as a spec writes them, for the settings that `spec` leaves out.

    It downloads the portfolio's weights. A backbone whose weights cannot be had is left out.
    """
    space, given = spec.space, spec.document.data.get("space") or {}
    names = space.extremes("backbone")
    if not _is_pretrained(space):
        return {"backbone": ClassificationParams().backbone} if names == [AUTO] else {}
    cuts = space.extremes("freeze") if "freeze" in given else ["all", *DEPTHS]
    fits_heads = not any(map(space.parts, _OWN_TRAINING))
    has_probes = "all" in cuts and ("head" not in given or "logistic" in space.extremes("head"))
    has_stages = fits_heads and has_probes and spec.search.scheduler != "none"
    if names == [AUTO]:
        names = _usable_backbones(spec, cuts, has_gpu)
        if not (has_gpu or (has_stages and spec.search.time)):  # No clock would hold them back.
            names = [name for name in names if not entry_for(name).is_large] or names
        if has_stages and "none" in cuts:
            names.append(SCRATCH_CNN)
    entries = [entry_for(name) for name in names]
    quickest = min((e for e in entries if e.name != SCRATCH_CNN), key=lambda e: e.milliseconds)
    chosen: dict[str, Any] = {
        "backbone": {"choice": names, "default": quickest.name},
        "freeze": {"choice": cuts, "default": cuts[0]},
        "image_size": quickest.first_size,
    }
    if fits_heads:
        chosen |= {"head": "logistic", "calibrate": True, "refit": True}
    if cuts != ["all"]:
        chosen |= _FINE_TUNING
    if has_stages:
        sizes = [size for entry in entries for size in entry.sizes]
        epochs = spec.search.epochs
        chosen |= {
            "image_size": {"int": [min(sizes), max(sizes)], "default": quickest.first_size},
            "samples": {"choice": [None, *SAMPLES]},
            "max_epochs": {"int": [1, epochs], "default": epochs},
            "augment": {"choice": ["none", "light", "medium", "affine"]},
            "tta": {"choice": [False, True]},
        }
    return chosen


def as_a_training(given: dict[str, Any], space: Group) -> dict[str, Any]:
    """Return an entry of `search.try_first` as a fine-tuning, if a probe would ignore it."""
    is_ignored = "freeze" not in given and given.keys() - set(PROBE_KEYS)
    can_train = DEPTHS[0] in space.extremes("freeze")
    return given | {"freeze": DEPTHS[0]} if is_ignored and can_train else given


def _is_pretrained(space: Group) -> bool:
    """Whether every trial starts from a backbone's published weights, apart from the small CNN."""
    return (
        space.extremes("model") == ["timm"]
        and has_published_weights(space)
        and space.extremes("backbone") != [SCRATCH_CNN]
    )


def _usable_backbones(spec: Spec, cuts: Sequence[str], has_gpu: bool) -> list[str]:
    names = pretrained_names(has_gpu)
    if layers := {cut for cut in cuts if cut not in ("all", "none") and not cut.endswith("%")}:
        from tunekit.models.backbones import module_names  # It loads torch.

        modules = {name: module_names(name) for name in names}
        if not (names := [name for name in names if layers <= modules[name]]):
            hint = did_you_mean(min(layers), set().union(*modules.values()))
            message = f"no backbone of the portfolio has {' and '.join(sorted(layers))}{hint}"
            refuse_conflicts(spec, [(("space", "freeze"), message)])
    return fetch_weights(names)
