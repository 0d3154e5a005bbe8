"""The plan of `backbone: auto` for masks and boxes, on simulated machines."""

import math
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support.masks import as_index, pairs
from support.replay import opening

from tunekit.driver.specs import fit_defaults, load_any_spec, with_stored_shipped_spec
from tunekit.engine.placement import Machine
from tunekit.ledger.events import SearchClosed
from tunekit.ledger.state import SearchState
from tunekit.strategy.simulation import Simulation, Workload
from tunekit.tasks.base.stages import TrialView
from tunekit.tasks.dense.auto_space import Survey, crop_for
from tunekit.tasks.dense.costs import CostModel, DataShape, is_probe
from tunekit.tasks.dense.geometry import tile_windows
from tunekit.tasks.dense.planner import DensePlanner
from tunekit.tasks.registry import TASKS

DINO, CONVNEXT = "vit_small_patch14_dinov2.lvd142m", "convnext_tiny.fb_in22k_ft_in1k"
STREETS = DataShape({"train": 400, "val": 100, "test": 200}, (360, 480))
MANY = replace(STREETS, sizes={"train": 20_000, "val": 500, "test": 0}, cache_bytes=25e9)
AERIAL = DataShape({"train": 14, "val": 4, "test": 0}, (3000, 4000))

pytestmark = pytest.mark.usefixtures("no_downloads")


def shipped(*overrides, data=STREETS, legible=400, gpus=0, task="segmentation", earlier=None):
    survey = Survey(sum(data.sizes.values()), max(data.shape), legible)
    spec = load_any_spec(task, overrides, None)
    spec = with_stored_shipped_spec(spec, earlier) if earlier else spec
    with mock.patch.object(type(TASKS[task]), "survey", return_value=survey):
        return fit_defaults(spec, earlier, [Machine(2, gpus)])


def simulate(*overrides, data=STREETS, cores=2, merits=None, **machine):
    """Return the state after a search, and the clock when its winner would be delivered."""
    spec = shipped(*overrides, data=data, **machine)
    planner = DensePlanner(spec.space, spec.goal, data, spec.search.epochs)
    guess, first = CostModel(data, spec.search.epochs, []), spec.space.baseline()
    speeds = {name: value * cores / 1.7 for name, value in guess.speeds(first).items()}
    truth = CostModel(data, spec.search.epochs, [TrialView(first, speeds)])
    state = SearchState(opening(spec))

    def score(params, epoch):
        merit = (merits or {}).get(params["backbone"], 0.5 if "dino" in params["backbone"] else 0.4)
        work = truth.seen_pixels(params) * truth.epoch_views(params) * epoch
        miou = merit + math.log(work) / 200 + (0 if is_probe(params) else 0.02)
        return {"miou": miou, **truth.footprint(params), **truth.speeds(params)}

    def epoch_seconds(params):
        others = [TrialView(t.params, speeds) for t in state.trials if t.state == "complete"]
        alike = [t for t in others if t.params["backbone"] == params["backbone"]]
        is_cached = any(t.params["image_size"] == params["image_size"] for t in alike)
        seconds = truth.training_seconds(params) - is_cached * truth.setup_seconds(params)
        return seconds / params["max_epochs"]

    state.apply(opening(spec))
    workload = Workload(score, epoch_seconds, lambda _: 1, 1, lambda p: p["max_epochs"], planner)
    run = Simulation(spec, workload, state)
    run.run()
    state.apply(SearchClosed(outcome="finished", elapsed=run.now))
    return state, run.now + truth.delivery_seconds(state.winner().params)


@pytest.mark.parametrize(("minutes", "cores"), [(2, 2), (10, 1), (10, 2), (30, 2), (30, 16)])
@pytest.mark.parametrize("data", [STREETS, MANY, AERIAL])
def test_any_budget_has_an_early_model_and_delivers_a_whole_one_in_time(data, minutes, cores):
    state, seconds = simulate(
        f"search.time={minutes}m", "search.trials=9", data=data, cores=cores, legible=1200
    )
    assert state.trials[0].history[0].elapsed < max(70, 6 * minutes)
    assert state.winner().state == "complete" and seconds <= 63 * minutes


def test_a_short_budget_goes_to_one_thorough_probe_of_the_usual_winner():
    state, seconds = simulate("search.time=10m")
    params = state.winner().params
    assert (params["backbone"], params["samples"]) == (DINO, None) and params["image_size"] > 330
    assert len(state.trials) <= 3 and seconds > 520 and is_probe(params)


def test_a_clear_win_in_the_race_upsets_the_usual_order_and_a_narrow_one_does_not():
    clear, narrow = (simulate("search.time=15m", merits={CONVNEXT: m})[0] for m in (0.6, 0.51))
    assert clear.winner().params["backbone"] == CONVNEXT
    assert narrow.winner().params["backbone"] == DINO


def test_much_time_fine_tunes_and_then_lets_optuna_vary_the_better_kind():
    state, _ = simulate("search.time=4h", "search.trials=14", cores=2000, gpus=1)
    tuned = [trial for trial in state.trials if not is_probe(trial.params)]
    assert len({trial.params["trunk_lr"] for trial in tuned}) == len(tuned) > 3
    assert state.winner() in tuned and state.winner().params["freeze"] == "none"


def test_a_budget_of_trials_gives_one_plan_on_any_cpu_and_never_fine_tunes():
    slow, quick = (simulate("search.trials=8", cores=cores)[0] for cores in (1, 20))
    assert [trial.params for trial in slow.trials] == [trial.params for trial in quick.trials]
    assert len(slow.trials) == 8 and all(is_probe(trial.params) for trial in slow.trials)
    assert slow.winner().params["image_size"] == 448


def test_a_limit_on_latency_steers_the_backbone_and_its_size():
    state, _ = simulate("search.time=20m", "search.trials=9", "search.constraints=latency_ms <= 25")
    assert state.winner().params["backbone"] != DINO and not state.winner().params["samples"]


@pytest.mark.parametrize(
    ("override", "key", "values"),
    [
        ("space.image_size={value: [100, 150]}", "image_size", [[100, 150]]),
        ("space.image_size={choice: [100, 150]}", "image_size", [100, 150]),
        ("space.backbone=resnet50", "backbone", ["resnet50"]),
        ("space.flip=none", "flip", ["none"]),
        ("space.crop_size=128", "crop_size", [128]),
    ],
)
def test_the_stages_keep_to_what_the_spec_gives(override, key, values):
    state, _ = simulate("search.time=20m", "search.trials=7", override)
    assert all(trial.params[key] in values for trial in state.trials) and len(state.trials) > 1


@pytest.mark.parametrize(
    "override", ["space.model=unet", "space.augment=medium", "space.freeze=none"]
)
def test_what_rules_a_probe_out_gets_an_ordinary_search_on_a_resnet(override):
    spec = shipped(override)
    assert not TASKS["segmentation"].has_stages(spec)
    assert spec.space.extremes("backbone") == ["resnet18.a1_in1k"]


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_a_search_from_before_the_stages_goes_on_in_the_space_that_it_stored(task):
    older = fit_defaults(load_any_spec({"task": task}, (), None), machines=[Machine(2)])
    older = replace(older, space=older.space.without([("samples",), ("repeats",)]))
    spec = shipped("search.time=1h", task=task, earlier=SearchState(opening(older)))
    assert spec.space == older.space and not TASKS[task].has_stages(spec)


def test_thin_regions_keep_large_images_large_and_broad_ones_let_them_shrink():
    def sizes(width):
        classes = np.zeros((900, 1200), np.uint8)
        classes[:, 100 : 100 + width] = 1
        pairs(Path(f"{width}"), "images/{}.png")
        for mask in Path(f"{width}/masks").iterdir():
            as_index(classes).save(mask)
            as_index(classes).save(Path(f"{width}/images", mask.name))
        space = fit_defaults(
            load_any_spec("segmentation", (), f"{width}"), None, [Machine(2)]
        ).space
        return space.baseline()["image_size"], space.baseline()["crop_size"]

    assert sizes(300) == (448, 448) and sizes(4) == (1204, 504)


@pytest.mark.parametrize("size", range(100, 3000, 137))
def test_a_smaller_crop_needs_no_more_tiles_than_the_largest(size):
    crop = crop_for(size, 560, 0.25)
    assert len(tile_windows([size], crop, 0.25)) == len(tile_windows([size], 560, 0.25))
