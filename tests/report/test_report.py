"""Reports of simulated searches."""

import base64
import html
import math
import random
import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import own_spec
from support.commands import wait_for
from support.replay import opening, replay

import tunekit
from tunekit.api.result import summarise
from tunekit.driver.specs import read_spec
from tunekit.ledger.events import (
    EpochFinished,
    JobStarted,
    NextStep,
    TrialProposed,
    WinnerConfirmed,
)
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.log import LedgerWriter
from tunekit.report import page, wording, writing
from tunekit.report.advice import advise
from tunekit.report.edges import widened
from tunekit.report.importance import importances
from tunekit.report.narrowing import narrowed_spec
from tunekit.spec.space import searched
from tunekit.spec.space_reader import space_of
from tunekit.tracking.description import search_description

UNIT = {"uniform": [0, 1]}
HOSTILE = "=<script>alert('a')</script> \"$\\b{$\" **c** [d](e) \x01 猫"


def simulated(curve, space=None, **search):
    search = {"trials": 20, "epochs": 9, "sampler": "random"} | search
    spec = read_spec(own_spec("Curve", space, **search))
    return replay(spec, curve, slots=2)[0], spec.space


def hill(params, epoch):
    return (1 - (params["x"] - 0.6) ** 2) * epoch / (epoch + 1)


def rendered(state):
    folder = SearchFolder(Path("search"))
    return page.build_report(folder, state, running=False, place=folder.path)[
        folder.report
    ].decode()


def advice_on(state):
    return " ".join(f"{a.finding} {a.remedy}" for a in advise(state, Path("search"), {}))


@pytest.fixture
def running():
    """A folder whose first trial has finished an epoch."""
    folder = SearchFolder(Path("search").resolve())
    epoch = EpochFinished(trial=0, epoch=1, metrics={"score": 0.25}, seconds=1)
    events = [opening(read_spec(own_spec("Curve"))), TrialProposed(trial=0, point={}, params={})]
    with folder.held(), closing(LedgerWriter(folder.ledger)) as writer:
        writer.append([*events, JobStarted(trial=0, start=0, stop=3), epoch])
        yield folder


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_importance_finds_what_matters_in_branches_and_among_pruned_trials(sampler):
    def curve(params, epoch):
        return hill(params, epoch) - 0.1 * params["kind"].get("z", 0.5) + noise.gauss(0, 0.005)

    noise, kinds = random.Random(0), {"choice": {"a": {"z": UNIT}, "b": {"idle": UNIT}}}
    space = {"idle": UNIT, "mixed": {"choice": [None, "a", 2]}, "kind": kinds}
    state, space = simulated(curve, space, trials=120, sampler=sampler)
    found = importances(state.trials, searched(space))
    assert {"x", "kind.a.z"} <= found.keys() <= {"x", "kind.a.z", "kind"}


def test_importance_seldom_sees_anything_in_noise():
    noise, alarms = random.Random(0), 0
    for seed in range(20):
        state, space = simulated(lambda *_: noise.random(), {"y": UNIT, "z": UNIT}, seed=seed)
        alarms += bool(importances(state.trials, searched(space)))
    assert alarms <= 3


def test_advice_names_an_edge_a_rising_curve_and_what_the_failures_share():
    def curve(params, epoch):
        return math.nan if params["kind"] == "bad" else params["n"] * epoch

    space = {"x": 0, "n": {"int": [2, 7]}, "kind": {"choice": ["good", "bad"]}}
    state, space = simulated(curve, space, trials=30)
    advice = advice_on(state)
    assert "n, 7, is at the top" in advice and "still improving" in advice
    assert "Only they had kind = bad" in advice
    narrowed = narrowed_spec(state, space)["space"]
    assert narrowed["n"]["int"][1] == 9 and narrowed["kind"]["choice"] == ["good"]


@pytest.mark.parametrize(
    ("written", "best", "wider"),
    [
        ({"uniform": [0.1, 0.7]}, [0.11, 0.5, 0.6], (0.05, 0.7)),
        ({"uniform": [0.1, 0.7]}, [0.17, 0.12, 0.4], (0.05, 0.7)),
        ({"uniform": [0.1, 0.7]}, [0.17, 0.3, 0.4], (0.1, 0.7)),
        ({"uniform": [0.8, 0.99]}, [0.99], (0.8, 0.995)),
        ({"uniform": [0, 1]}, [0.01], (0, 1)),
        ({"uniform": [0, 1]}, [0.99], (0, 1)),
        ({"uniform": [0.1, 0.9], "step": 0.2}, [0.1], (0.1, 0.9)),
        ({"uniform": [-3, -1]}, [-1], (-3, -0.5)),
        ({"loguniform": [1e-4, 1e-2]}, [1e-2], (1e-4, 0.0317)),
        ({"int": [4, 24]}, [4], (2, 24)),
        ({"int": [1, 8]}, [1], (1, 8)),
    ],
)
def test_a_range_widens_where_the_best_lie_but_never_to_0_or_1(written, best, wider):
    span = widened(space_of({"space": {"x": written}}).members["x"], best)
    assert (span.low, span.high) == wider


@pytest.mark.parametrize(
    ("score", "said"),
    [(0.0, "score is 0"), (0.9, "is no better"), (0.92, "not clearly better"), (0.96, None)],
)
def test_a_search_that_has_learned_nothing_says_so(score, said):
    state, _ = simulated(lambda params, epoch: score, trials=3)
    spec = state.opened.spec | {"task": "classification"}
    facts = {"Left out": "2 .txt"}
    state.opened = replace(state.opened, spec=spec, guesses={"score": [0.9, 0.95]}, data=facts)
    warning = summarise(SearchFolder(Path("search").resolve()), state).to_dict()["no_learning"]
    if said:
        assert said in warning and "contact sheet" in warning
        assert advice_on(state) == warning
    else:
        assert warning is None and "<dd>2 .txt</dd>" in rendered(state)


def test_a_gain_within_the_noise_is_said_first_and_last():
    state, _ = simulated(lambda params, epoch: hill(params, 1))
    assert advice_on(state).startswith("The winner was picked on one seed")
    best = state.winner().number
    reruns = {"seeds": [1, 2], "candidates": [0, best], "scores": [[0.3, 0.5], [0.4, 0.6]]}
    found = {"mean": 0.5, "interval": [0.2, 0.8], "gain": 0.1, "gain_interval": [-0.2, 0.4]}
    state.apply(WinnerConfirmed(trial=best, **reruns, **found))
    assert wording.headline(state).endswith("its gain is within the noise")
    assert advice_on(state).startswith("The gain is within the noise")


@pytest.mark.parametrize("seed", range(6))
def test_the_narrowed_spec_is_valid_and_starts_from_the_winner(seed):
    kinds = {"adamw": {"weight_decay": {"loguniform": [1e-4, 0.3]}}}
    kinds["sgd"] = {"momentum": {"uniform": [0.8, 0.99]}}
    space = {
        "lr": {"loguniform": [1e-5, 1e-1]},
        "dropout": {"uniform": [0.1, 0.9], "step": 0.2},
        "batch_size": {"int": [2, 64], "log": True},
        "optimizer": {"choice": kinds},
    }
    search = {"trials": 20, "sampler": "random", "seed": seed}
    spec = read_spec({"task": "classification", "space": space, "search": search})
    state, _ = replay(spec, lambda params, _: (-1) ** seed * (params["dropout"] + params["lr"]))
    following = read_spec(narrowed_spec(state, spec.space))
    assert following.space.baseline() == state.winner().params
    assert following.name == "classification-narrowed" and following.space != spec.space


def test_hostile_text_stays_text():
    space = {"<script>$a{$": {"choice": [HOSTILE, 1.5, None, {"value": [1, 2]}]}}
    state, _ = simulated(lambda params, epoch: 1 / hill(params, epoch) ** 9, space, mode="min")
    state.opened.spec["name"] = state.winner().point["<script>$a{$"] = HOSTILE
    failed = state.trials[state.leaders()[-1].number]
    failed.state, failed.error = "failed", HOSTILE
    state._note_change(failed)
    text = rendered(state)
    assert "<script" not in text and html.unescape(text).count(HOSTILE) >= 4
    charts = map(base64.b64decode, re.findall(r'svg\+xml;base64,([^"]+)', text))
    assert "=<script>" in "".join("".join(ElementTree.fromstring(c).itertext()) for c in charts)
    note = search_description(state, state.winner().point, {})
    assert not re.search(r"<|\$|\[d|\*c", note) and HOSTILE in html.unescape(note)


def test_searches_without_a_winner_have_a_report():
    nothing, _ = simulated(hill, trials=None, time=0.001)
    failed, _ = simulated(lambda *_: math.nan, trials=3)
    assert "No trial gave a score" in rendered(nothing)
    assert "3 of 3 trials failed" in rendered(failed)


def test_a_running_search_has_a_report_on_demand_wherever_it_lies(running):
    text = tunekit.write_report("search").read_text()
    assert "Trial 0 leads so far, with score 0.2500" in text and "status running" in text
    uri = Path("search").rename("moved").resolve().as_uri()
    Path("moved/report.html").unlink()
    assert tunekit.write_report(uri) == tunekit.show(uri).report == f"{uri}/report.html"
    with pytest.raises(tunekit.UserError, match="cannot be written"):
        tunekit.write_report("moved", out="moved")


def test_a_running_search_is_refreshed_by_another_process(running, monkeypatch):
    monkeypatch.setattr(writing, "_MIN_PAUSE_SECONDS", 0)
    monkeypatch.setattr(writing, "_NICENESS", 0)
    with writing.refreshing(running):
        wait_for(running.report.exists)
    assert "leads so far" in running.report.read_text()


def test_a_report_that_fails_is_only_a_warning(running, caplog):
    running.report.mkdir()
    writing.write_report(running.path, running.read_state(), running.path)
    assert "could not be written" in caplog.text


def test_a_search_that_ran_out_of_time_is_offered_more():
    state, _ = simulated(hill, trials=3)
    state.next_step = NextStep(budget=600, description="fit a larger model")
    first, *_ = advise(state, "s3://bucket/search", {})
    assert "would fit a larger model" in first.remedy and first.command == "search.time=10m"
