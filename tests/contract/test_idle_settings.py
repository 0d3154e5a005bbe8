"""A setting that cannot change any objective or constraint cannot be searched."""

import pytest
from support import ROOT
from support.building import build, part
from support.replay import replay
from support.winners import write_photos

import tunekit
from tunekit.driver.specs import fit_defaults, read_spec
from tunekit.errors import SpecError
from tunekit.report.narrowing import narrowed_spec
from tunekit.tasks.idle_settings import idle_settings

pytestmark = pytest.mark.usefixtures("shared_cache")

SHARE, COUNT, FLAG = {"uniform": [0.1, 0.9]}, {"int": [2, 4]}, {"choice": [False, True]}
OWN_METRIC = {"metric": part("counted", k=COUNT)}
STEP = {"name": "step", "gamma": SHARE}


def spec_of(task, space, overrides=()):
    return read_spec({"task": task, "space": space, "search": {"epochs": 4}}, overrides)


@pytest.mark.parametrize(
    ("task", "space", "overrides", "name", "cure"),
    [
        (
            "detection",
            {"score_threshold": SHARE},
            {},
            "score_threshold",
            {"search.metric": "det_err"},
        ),
        (
            "detection",
            {"score_threshold": SHARE},
            {"search.objectives": ["map50", "latency_ms"]},
            "score_threshold",
            {"search.constraints": ["loc_err <= 0.5"]},
        ),
        (
            "classification",
            {"lr": SHARE, "image_size": {"choice": [32, 64]}},
            {"search.metric": "latency_ms"},
            "lr",
            {"search.constraints": ["acc1 >= 0.9"]},
        ),
        (
            "vad",
            {"window": COUNT},
            {"search.metric": "parameters"},
            "window",
            {"search.metric": "latency_ms"},
        ),
        ("vad", OWN_METRIC, {}, "metric", {"search.metric": "counted", "search.mode": "max"}),
        (
            "segmentation",
            {"metric": part("soft", k=COUNT)},
            {"search.metric": "dice"},
            "metric",
            {"space.metric": part("dice", k=COUNT)},
        ),
        (
            "classification",
            {"pretrained": FLAG, "checkpoint": __file__},
            {},
            "pretrained",
            {"space.checkpoint": {"choice": [None, __file__]}},
        ),
        (
            "classification",
            {"optimizer": {"name": "sgd", "nesterov": FLAG, "momentum": 0}},
            {},
            "optimizer.sgd.nesterov",
            {"space.optimizer.momentum": 0.5},
        ),
        ("vad", {"schedule": STEP | {"every": 4}}, {}, "schedule.step.gamma", {"search.epochs": 5}),
        (
            "active_learning",
            {"schedule": STEP, "round_epochs": 3},
            {},
            "schedule.step.gamma",
            {"space.round_epochs": 4},
        ),
        (
            "vad",
            {"schedule": {"name": "step", "every": COUNT, "gamma": 1}},
            {},
            "schedule.step.every",
            {"space.schedule.gamma": 0.5},
        ),
        (
            "detection",
            {"schedule": {"name": "cosine_restarts", "t0": 4, "t_mult": COUNT}},
            {},
            "schedule.cosine_restarts.t_mult",
            {"space.schedule.t0": 3},
        ),
        ("vad", {"patience": COUNT, "min_epochs": 4}, {}, "patience", {"search.epochs": 5}),
        ("vad", {"patience": 3, "min_epochs": COUNT}, {}, "min_epochs", {"space.patience": 2}),
        (
            "classification",
            {"regularizer": {"choice": ["l1", "l2"]}, "loss_weights": {"regularizer": 0}},
            {},
            "regularizer",
            {"space.loss_weights.regularizer": {"uniform": [0, 1]}},
        ),
        # The defaults for the sample's small images are what leaves these two idle.
        ("segmentation", {"tile_overlap": SHARE}, {}, "tile_overlap", {"space.crop_size": 32}),
        (
            "segmentation",
            {"crop_size": {"choice": [128, 256]}},
            {},
            "crop_size",
            {"space.image_size": {"value": [64, 160]}},
        ),
        (
            "segmentation",
            {"loss": "focal+dice", "focal_gamma": SHARE, "loss_weights": {"focal": 0}},
            {},
            "focal_gamma",
            {"space.loss_weights.focal": 1},
        ),
        ("vad", {"window": 1, "overlap": SHARE}, {}, "overlap", {"space.window": 8}),
        (
            "vad",
            {"loss": {"name": "bce", "k": COUNT}, "segments": 2},
            {},
            "loss.bce.k",
            {"space.segments": 3},
        ),
        (
            "vad",
            {"loss": {"name": "mil", "sparsity": SHARE}, "loss_weights": {"sparsity": 0}},
            {},
            "loss.mil.sparsity",
            {"space.loss_weights.sparsity": 1},
        ),
        (
            "vad",
            {"loss": {"name": "distil", "alpha": 0, "tau": SHARE}, "teacher": __file__},
            {},
            "loss.distil.tau",
            {"space.loss.alpha": 1},
        ),
        ("active_learning", {"dropout": 0, "passes": COUNT}, {}, "passes", {"space.dropout": 0.1}),
        (
            "active_learning",
            {"round_size": {"choice": [180, 200]}},
            {},
            "round_size",
            {"data.label_budget": 201},
        ),
        (
            "active_learning",
            {"heuristic": {"name": "coreset", "candidates": {"int": [4000, 5000]}}},
            {},
            "heuristic.coreset.candidates",
            {"space.pool_size": None},
        ),
    ],
)
def test_it_is_refused_until_it_counts_and_a_constant_is_not(task, space, overrides, name, cure):
    spec = spec_of(task, space, overrides)
    constants = spec.space.at_defaults().as_written()
    with pytest.raises(SpecError, match=r"cannot change .*Give it one value, or") as refusal:
        fit_defaults(spec)
    assert [problem.key for problem in refusal.value.problems] == [f"space.{name}"]
    fit_defaults(spec_of(task, space, overrides | cure))
    fit_defaults(spec_of(task, {key: constants[key] for key in space}, overrides))


@pytest.mark.parametrize("command", [tunekit.search, tunekit.check])
def test_the_commands_refuse_it(command):
    with pytest.raises(SpecError, match="score_threshold: searching it cannot change map"):
        command({"task": "detection", "space": {"score_threshold": SHARE}})


def test_a_hook_may_make_a_metric_of_any_setting():
    space = {"score_threshold": SHARE, "metric": part("boxes_counted"), "hooks": part("Diary")}
    assert not idle_settings(spec_of("detection", space, {"search": {"objectives": {"f": "max"}}}))
    assert idle_settings(spec_of("detection", space))


def test_acc5_on_few_classes_cannot_be_searched():
    overrides = {"search.metric": "acc5", "data.path": str(write_photos("photos", "abc"))}
    with pytest.raises(SpecError, match="metric: no setting can change acc5"):
        build("classification", {"model": "cnn", "lr": SHARE}, overrides)
    assert (
        build("classification", {"model": "cnn", "image_size": 16}, overrides).step()["acc5"] == 1
    )


@pytest.mark.parametrize("file", sorted(ROOT.glob("search_spaces/*.yaml")), ids=lambda f: f.stem)
def test_no_shipped_spec_searches_in_vain(file):
    teacher = {"space.teacher": __file__} if file.stem == "vad_distil" else {}
    assert not idle_settings(fit_defaults(read_spec(file, teacher)))


def test_a_search_that_has_begun_goes_on_and_its_narrowed_spec_holds_what_was_idle():
    space = {"lr": SHARE, "score_threshold": SHARE, "schedule": STEP | {"every": 4}}
    spec = spec_of("detection", space, {"search.trials": 12, "search.sampler": "random"})
    state, _ = replay(spec, lambda params, _: params["lr"])
    assert len(idle_settings(fit_defaults(read_spec(state.opened.spec), state))) == 2
    following = fit_defaults(read_spec(narrowed_spec(state, spec.space)))
    assert following.space.baseline() == state.winner().params
    assert following.space.continuous() == ["lr"]
