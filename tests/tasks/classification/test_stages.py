"""The plan of `backbone: auto`, on simulated machines. Nothing is downloaded or trained."""

import math
from dataclasses import replace
from itertools import product

import pytest
from support.building import PARTS
from support.replay import opening

from tunekit.driver.specs import fit_defaults, load_any_spec
from tunekit.engine.placement import Machine
from tunekit.errors import SpecError, UserError
from tunekit.ledger.events import EpochFinished, JobEnded, SearchClosed, TrialProposed
from tunekit.ledger.state import SearchState
from tunekit.models import portfolio
from tunekit.report.wording import describe_overtaking
from tunekit.strategy.schedulers import create_scheduler
from tunekit.strategy.simulation import Simulation, Workload
from tunekit.tasks.classification import auto_space
from tunekit.tasks.classification.costs import DataShape, is_probe
from tunekit.tasks.classification.planner import ClassificationPlanner
from tunekit.tasks.classification.task import TASK

DINO, CONVNEXT = "vit_small_patch14_dinov2.lvd142m", "convnext_tiny.fb_in22k_ft_in1k"
MOBILENET, RESNET = "mobilenetv3_large_100.ra_in1k", "resnet18.a1_in1k"
DINO_BASE = "vit_base_patch14_dinov2.lvd142m"
PHOTOS = DataShape({"train": 2000, "val": 500, "test": 500}, classes=5, side=400)
DIGITS = DataShape({"train": 57_500, "val": 2500, "test": 10_000}, classes=10, side=28)
TWO_CORES = (Machine(2),)
MERITS = {DINO: 0.9, CONVNEXT: 0.87, MOBILENET: 0.8, RESNET: 0.75, "cnn": 0.5}

pytestmark = pytest.mark.usefixtures("no_downloads")


def shipped(*overrides, machines=TWO_CORES, earlier=None):
    return fit_defaults(load_any_spec("classification", overrides, None), earlier, machines)


def simulate(*overrides, data=PHOTOS, cores=2, merits=MERITS, slots=1, gpus=0, state=None):
    """Return the state and the clock after a search on a machine that is worth so many `cores`."""
    spec = shipped(*overrides, machines=[Machine(2, gpus)])
    planner = ClassificationPlanner(spec.space, spec.goal, data, spec.search.epochs)

    def image_seconds(params):
        entry = portfolio.entry_for(params["backbone"])
        return entry.milliseconds / 1000 * (params["image_size"] / 224) ** 2 / cores

    def train_size(params):
        return min(params["samples"] or math.inf, data.sizes["train"])

    def score(params, epoch):
        accuracy = merits.get(params["backbone"], 0.91) + params["image_size"] / 1e4
        accuracy += math.log(train_size(params) / data.sizes["train"]) / 100
        accuracy += 0 if is_probe(params) else epoch * params["warmup_epochs"] / 500
        speed = {"images_per_second": 1 / image_seconds(params)} if is_probe(params) else {}
        footprint = {"latency_ms": 1300 * image_seconds(params), "parameters": 1e6}
        return {"acc1": accuracy, "val_loss": 1 - accuracy, **speed, **footprint}

    def epoch_seconds(params):
        passes = {"all": 1, "67%": 1.7, "33%": 2.4, "none": 3.1}[params["freeze"]]
        model = params["backbone"], params["image_size"]
        earlier = (
            trial.params for trial in state.trials if trial.history and trial.params != params
        )
        is_cached = model in {(each["backbone"], each["image_size"]) for each in earlier}
        val_share = (not is_cached) if is_probe(params) else (passes - 1) / 2.1
        return (train_size(params) * passes + data.sizes["val"] * val_share) * image_seconds(params)

    def length(params):
        return 1 if is_probe(params) else params["max_epochs"]

    state = state or SearchState(opening(spec))
    state.apply(opening(spec))
    workload = Workload(score, epoch_seconds, lambda _: 1, slots, length, planner)
    run = Simulation(
        spec, workload, state, now=state.trials[-1].spans[-1][1] if state.trials else 0
    )
    run.run()
    state.next_step = create_scheduler(spec.space, spec.search, state, planner, slots).next_step()
    state.apply(SearchClosed(outcome="finished", elapsed=run.now))
    return state, run.now


def steps(state):
    keys = "backbone", "image_size", "samples", "freeze"
    return [tuple(trial.params[key] for key in keys) for trial in state.trials]


@pytest.mark.parametrize("cores", [0.5, 2, 30])
@pytest.mark.parametrize("minutes", [1, 5, 30, 240])
@pytest.mark.parametrize("data", [PHOTOS, DIGITS])
def test_any_budget_has_an_early_model_and_ends_with_a_whole_one_in_time(data, minutes, cores):
    state, seconds = simulate(f"search.time={minutes}m", "search.trials=40", data=data, cores=cores)
    assert state.trials[0].spans[0][1] < 60 or cores < 1
    assert state.winner().state == "complete"
    assert not [trial for trial in state.trials if trial.state == "pruned" and not trial.history]
    assert seconds <= 60 * minutes


def test_a_short_budget_races_and_gives_the_winner_of_the_race_the_largest_size_that_fits():
    state, seconds = simulate("search.time=5m")
    assert {step[0] for step in steps(state) if step[2] == 256} == {MOBILENET, DINO, CONVNEXT}
    assert state.winner().params["backbone"] == DINO and state.winner().params["image_size"] > 160
    assert all(step[3] == "all" for step in steps(state)) and seconds > 200
    assert state.next_step.budget == 600


def test_with_no_time_for_a_race_the_usual_winner_gets_a_sample_of_smaller_images():
    state, _ = simulate("search.time=27s")
    assert (
        steps(state)[1][0] == DINO
        and steps(state)[1][1] < 126
        and state.winner().params["backbone"] == DINO
    )


def test_the_race_and_not_the_portfolio_s_order_picks_the_backbone():
    state, _ = simulate("search.time=5m", merits=MERITS | {CONVNEXT: 0.95})
    assert state.winner().params["backbone"] == CONVNEXT and not state.winner().params["samples"]


@pytest.mark.parametrize(
    ("minutes", "side", "winner"), [(10, 400, DINO), (10, 128, DINO_BASE), (20, 400, DINO_BASE)]
)
def test_a_cpu_races_a_large_backbone_if_it_can_then_see_the_images_well(minutes, side, winner):
    state, _ = simulate(f"search.time={minutes}m", data=replace(PHOTOS, side=side))
    assert (DINO_BASE in {step[0] for step in steps(state)}) == (winner == DINO_BASE)
    assert state.winner().params["backbone"] == winner and not state.winner().params["samples"]


def test_time_for_one_training_is_spent_on_one_and_not_on_stumps():
    state, seconds = simulate("search.time=30m", cores=5)
    [tuned] = [trial for trial in state.trials if not is_probe(trial.params)]
    assert tuned is state.winner() and tuned.epochs == tuned.params["max_epochs"] >= 3
    assert tuned.params["freeze"] == "67%" and seconds > 0.75 * 1800


def test_time_that_is_too_short_to_fine_tune_the_leader_goes_to_the_runner_up():
    state, seconds = simulate("search.time=30m")
    assert steps(state)[-1][::3] == (DINO, "67%") and seconds > 0.8 * 1800


def test_with_time_for_many_trainings_optuna_proposes_them_and_rungs_prune_them():
    state, _ = simulate("search.time=30m", cores=400, gpus=1, slots=4)
    tuned = [trial for trial in state.trials if not is_probe(trial.params)]
    assert len({trial.params["trunk_lr"] for trial in tuned}) == len(tuned) > 10
    assert len({trial.params["backbone"] for trial in tuned}) == 1
    assert {trial.epochs for trial in tuned} >= {1, 9} and tuned[0].number < 16
    assert all("lr" not in trial.params for trial in state.trials if is_probe(trial.params))


def test_the_small_cnn_is_tried_on_tiny_images_alone_and_tuned_if_it_leads():
    assert "cnn" not in {step[0] for step in steps(simulate("search.time=30m")[0])}
    state, _ = simulate("search.time=30m", data=DIGITS, merits=MERITS | {"cnn": 0.95})
    assert state.winner().params["backbone"] == "cnn"
    assert [step[0] for step in steps(state)].count("cnn") > 2


def test_a_limit_on_latency_steers_the_backbone_and_its_size():
    state, _ = simulate("search.time=5m", "search.constraints=latency_ms <= 6")
    assert state.winner().params["backbone"] == MOBILENET
    assert 128 < state.winner().params["image_size"] < 224
    assert not {DINO, CONVNEXT} & {step[0] for step in steps(state) if step[2] is None}


def test_a_budget_of_trials_gives_one_plan_on_any_cpu():
    slow, quick = (simulate("search.trials=12", cores=cores)[0] for cores in (1, 20))
    assert [trial.params for trial in slow.trials] == [trial.params for trial in quick.trials]
    assert len(slow.trials) == 12 and steps(slow)[-1] == (DINO, 126, None, "67%")


def test_more_time_takes_the_step_that_was_foretold_and_repeats_nothing():
    state, _ = simulate("search.time=1m")
    before, step = len(state.trials), state.next_step
    state, _ = simulate(f"search.time={step.budget}", state=state)
    assert state.trials[-1].number >= before and DINO in step.description
    assert state.winner().number >= before and state.winner().params["backbone"] == DINO
    assert len(set(steps(state))) == len(state.trials)


@pytest.mark.parametrize(
    ("override", "key", "values"),
    [
        ("space.image_size=64", "image_size", {64}),
        ("space.image_size={choice: [100, 150]}", "image_size", {100, 150}),
        ("space.backbone=resnet50", "backbone", {"resnet50"}),
        ("space.freeze=all", "freeze", {"all"}),
        ("space.samples=500", "samples", {500}),
    ],
)
def test_the_stages_keep_to_what_the_spec_gives(override, key, values):
    state, _ = simulate("search.time=20m", override)
    assert {trial.params[key] for trial in state.trials} == values
    assert len({repr(trial.params) for trial in state.trials}) == len(state.trials)


def test_a_tie_goes_to_the_lower_loss_and_not_to_the_first_probe():
    state = SearchState(opening(shipped()))
    for number, loss in enumerate([0.2, 0.1, 0.3]):
        state.apply(TrialProposed(trial=number, point={}, params={}))
        metrics = {"acc1": 1, "val_loss": loss}
        state.apply(EpochFinished(trial=number, epoch=1, metrics=metrics, seconds=1))
    assert state.winner().number == 1


@pytest.mark.parametrize(
    ("others", "winner"),
    [
        ([(0.895, 0.2, 0.01), (0.892, 0.1, 0.01)], 2),
        ([(0.889, 0.1, 0.01)], 0),
        ([(0.895, 0.1, None), (0.895, 0.4, 0.01)], 0),
    ],
)
def test_among_probes_within_a_standard_error_of_the_best_the_lowest_loss_wins(others, winner):
    state = SearchState(opening(shipped()))
    for number, (score, loss, error) in enumerate([(0.9, 0.3, 0.01), *others]):
        metrics = {"acc1": score, "val_loss": loss} | ({"acc1_se": error} if error else {})
        state.apply(TrialProposed(trial=number, point={}, params={}))
        state.apply(EpochFinished(trial=number, epoch=1, metrics=metrics, seconds=1))
        state.apply(JobEnded(trial=number, state="complete"))
    assert state.winner().number == winner and len(state.scored()) == 1 + len(others)
    assert ("trial 0 has acc1 0.9000" in str(describe_overtaking(state))) == (winner != 0)


def test_settings_that_a_probe_would_ignore_get_a_training():
    assert "logistic" not in shipped(f"space.hooks={PARTS}:Diary").space.extremes("head")
    state, _ = simulate("search.time=30m", "search.try_first=[{lr: 0.001}]")
    assert state.trials[1].params["lr"] == 0.001 and not is_probe(state.trials[1].params)
    state, _ = simulate("search.time=30m", "space.freeze={choice: [all, 33%]}", cores=8)
    assert state.winner().params["freeze"] == "33%"


def test_a_named_layer_narrows_the_portfolio_to_backbones_that_have_it():
    spec = shipped("space.freeze=layer3")
    assert spec.space.extremes("backbone") == [RESNET] and not TASK.has_stages(spec)
    with pytest.raises(SpecError, match=r"no backbone of the portfolio has layer9.*'layer"):
        shipped("space.freeze=layer9")


def test_a_gpu_adds_larger_backbones_and_a_resume_keeps_those_that_it_began_with():
    on_a_cpu, gpu = shipped(), [Machine(8, 1)]
    assert set(on_a_cpu.space.extremes("backbone")) < set(
        shipped(machines=gpu).space.extremes("backbone")
    )
    assert shipped(machines=gpu, earlier=SearchState(opening(on_a_cpu))).space == on_a_cpu.space
    assert on_a_cpu.search.concurrency == 1
    assert shipped(machines=[Machine(32), Machine(4)]).search.concurrency == 9


def test_auto_alone_turns_the_stages_on_and_other_tasks_refuse_them():
    spec = load_any_spec({"task": "classification", "space": {"backbone": "auto"}}, (), None)
    assert TASK.has_stages(fit_defaults(spec, machines=[Machine(2)]))
    with pytest.raises(SpecError, match="has no stages"):
        load_any_spec("vad", ["search.scheduler=stages"], None)


def test_a_backbone_that_cannot_be_fetched_is_left_out_and_none_is_an_error(monkeypatch, caplog):
    import huggingface_hub

    def download(repository, file):
        if RESNET not in repository:
            raise ConnectionError

    monkeypatch.setattr(portfolio, "is_downloaded", lambda _: False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert portfolio.fetch_weights([DINO, RESNET]) == [RESNET]
    assert f"Leaving out {DINO}" in caplog.text
    with pytest.raises(UserError, match=r"ConnectionError.*space\.pretrained=false"):
        portfolio.fetch_weights([DINO])


@pytest.mark.parametrize("is_downloaded", [False, True])
def test_a_named_backbone_of_the_portfolio_is_tried_out_until_it_is_at_hand(
    monkeypatch, is_downloaded
):
    monkeypatch.setattr(portfolio, "is_downloaded", lambda _: is_downloaded)
    for name, cut in product([RESNET, "resnet50"], ["67%", "layer3"]):
        space = shipped(f"space.backbone={name}", f"space.freeze={cut}").space
        is_usual = (name, cut) == (RESNET, "67%")
        assert auto_space.is_known_to_work(space) == (is_downloaded and is_usual)


def test_the_portfolio_states_the_licences_files_and_sizes_that_timm_knows():
    import timm
    import torch

    for name, entry in portfolio.portfolio().items():
        if name != "cnn":
            config = timm.get_pretrained_cfg(name)
            assert (config.license, config.hf_hub_id) == (entry.licence, f"timm/{name}")
            with torch.device("meta"):
                weights = timm.create_model(name, num_classes=0).named_parameters()
            count = sum(each.numel() for key, each in weights if key != "pos_embed")
            assert entry.parameters == pytest.approx(count, abs=100_000)


def test_a_backbone_with_too_many_parameters_is_never_tried():
    state, _ = simulate("search.time=10m", "search.constraints=parameters <= 12000000")
    assert {step[0] for step in steps(state)} <= {MOBILENET, RESNET}
