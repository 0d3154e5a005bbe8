"""What holds for every built-in task, and for the one that the example package registers."""

import io
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest
import timm
import torch
from support.building import build, weights_digest, without_video_plots
from support.cases import CASES, TEACHERS
from support.plugins import register_example

import tunekit
from tunekit.goal import Goal
from tunekit.models import backbones
from tunekit.spec.settings import branches_of
from tunekit.tasks.idle_settings import idle_settings
from tunekit.tasks.registry import BUILT_IN, SCHEMAS, TASKS
from tunekit.training import footprint

pytestmark = pytest.mark.usefixtures("shared_cache", "sample_videos_listed_once")
every_task = pytest.mark.parametrize("task", CASES)
every_busy_space = pytest.mark.parametrize(
    ("task", "space"), [(task, space) for task in CASES for space in CASES[task].busy]
)


with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as site:
    register_example(patch, site)
    SPACES = {name: schema.space for name, schema in SCHEMAS.items()}


@pytest.fixture(autouse=True)
def example_task(monkeypatch, tmp_path):
    register_example(monkeypatch, tmp_path / "site")


def settings_of(task):
    for key, field in SPACES[task].model_fields.items():
        yield key
        inner = {name for model in branches_of(field).values() for name in model.model_fields}
        yield from (f"{key}.{name}" for name in sorted(inner - {"name"}))


@cache
def teacher_weights(name):
    with without_video_plots(), tempfile.TemporaryDirectory() as folder:
        short("vad", {}, seed=TEACHERS.index(name)).export(Path(folder))
        return {file.name: file.read_bytes() for file in Path(folder).glob("model.*")}


def short_builder(task, space, overrides=None):
    if (teacher := space.get("teacher")) and not Path(teacher).exists():
        Path(teacher).mkdir()
        for name, content in teacher_weights(teacher).items():
            Path(teacher, name).write_bytes(content)
    return CASES[task].builder(task, space, overrides or {})


def short(task, space, overrides=None, **context):
    return short_builder(task, space, overrides)(**context)


def stepped(trainer):
    """An epoch's metrics but for the one that a clock gives, and whether the trainer is done."""
    metrics = {name: value for name, value in trainer.step().items() if name != "latency_ms"}
    return metrics, hasattr(trainer, "is_done") and trainer.is_done()


def outcome(trainer, epochs=4):
    history = [stepped(trainer) for _ in range(epochs)]
    return history, weights_digest(trainer)


def test_every_task_has_a_case():
    assert CASES.keys() >= {*BUILT_IN, "regression"}


@every_task
def test_it_learns_its_sample(task):
    trainer = build(task, CASES[task].small, CASES[task].whole)
    goal = Goal(*next(iter(TASKS[task].schema.metrics.items())))
    last = [trainer.step() for _ in range(trainer.context.epochs)][-1]
    assert goal.improves(last[goal.metric], CASES[task].learned)
    assert last.keys() >= TASKS[task].schema.metrics.keys() - CASES[task].other_metrics
    assert last["latency_ms"] > 0 and last["parameters"] > 100


@every_busy_space
def test_one_seed_gives_one_result(task, space):
    first = outcome(short(task, space), 2)
    torch.rand(1)
    assert outcome(short(task, space), 2) == first
    assert stepped(short(task, space, seed=1)) != first[0][0]


@every_busy_space
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_resumed_run_equals_an_uninterrupted_one_to_the_bit(task, space, precision):
    fresh = short_builder(task, space, {"training.precision": precision})
    whole, weights = outcome(fresh())
    trainer, history = fresh(), []
    for _ in whole:
        history.append(stepped(trainer))
        saved = io.BytesIO()
        torch.save(trainer.state_dict(), saved)
        trainer = fresh()
        trainer.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    assert (history, weights_digest(trainer)) == (whole, weights)


@every_task
def test_metrics_do_not_depend_on_the_batch_size(task):
    settings = {"training.precision": "float32", "data.val_fraction": 0.15}
    trained = short(task, {}, settings)
    scores = trained.step()
    for batch_size in (67, 101, 500):
        other = short(task, {"batch_size": batch_size}, settings)
        other.load_state_dict(trained.state_dict())
        found = other.evaluate("val")
        assert found == pytest.approx({name: scores[name] for name in found}, rel=1e-5)


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    """An encoder's checkpoint with two sets of weights, and a stand-in for the model hub."""
    states = [timm.create_model("test_resnet").state_dict() for _ in range(3)]
    file = tmp_path_factory.mktemp("encoders") / "encoders.pt"
    torch.save({"student": states[0], "teacher": states[1]}, file)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backbones, "try_to_load_from_cache", lambda *_: None)
        patch.setattr(timm.models._builder, "load_state_dict_from_hf", lambda *_, **__: states[2])
        yield file
    backbones.forget_backbones()


@pytest.fixture(scope="module")
def outcome_of(encoders):
    """A function that gives the `outcome` of a task's space. Many changes start from one space."""
    known = {}

    def trained_once(task, space, epochs):
        if (key := repr([task, space, epochs])) not in known:
            if "checkpoint" in space and not Path(encoders.name).exists():
                shutil.copy(encoders, ".")
            known[key] = outcome(short(task, space), epochs)
        return known[key]

    return trained_once


@pytest.mark.parametrize(
    ("task", "setting"),
    [(t, key) for t in CASES for key in settings_of(t) if key not in CASES[t].tested_apart],
)
def test_every_setting_has_an_effect(task, setting, outcome_of):
    before, after = CASES[task].changes[setting]
    leaves_the_weights_alone = setting in CASES[task].leave_the_weights_alone
    for epochs in [4] if leaves_the_weights_alone else [1, 4]:  # Most effects show at once.
        history, weights = outcome_of(task, before, epochs)
        new_history, new_weights = outcome_of(task, after, epochs)
        if history != new_history and weights != new_weights:
            break
    assert history != new_history
    assert (weights == new_weights) == leaves_the_weights_alone
    if history[0][0]["parameters"] != new_history[0][0]["parameters"]:
        assert setting.partition(".")[0] in SCHEMAS[task].space.size_keys


@every_task
def test_the_clock_is_no_effect(task, monkeypatch):
    """Without this, the test above would pass for a setting that does nothing."""
    histories = []
    for milliseconds in (1.0, 2.0):
        monkeypatch.setattr(footprint, "_latencies", {})
        monkeypatch.setattr(footprint, "_latency_ms", lambda *_, found=milliseconds: found)
        histories.append(outcome(short(task, {}), 1))
    assert histories[0] == histories[1]


@every_task
def test_each_precision_gives_its_own_weights(task):
    precisions = ["float32", "bfloat16", "float16"]
    found = {outcome(short(task, {}, {"training.precision": p}), 2)[1] for p in precisions}
    assert len(found) == len(precisions)


@every_task
def test_it_draws_pictures_without_changing_the_model(task):
    trainer = short(task, CASES[task].busy[0])
    trainer.step()
    before = weights_digest(trainer)
    trainer.illustrate()
    pictures = trainer.context.recorder.images.values()
    assert pictures and all(len(picture.getcolors(2**24)) > 10 for picture in pictures)
    assert weights_digest(trainer) == before


@every_task
@pytest.mark.usefixtures("no_downloads")
def test_init_writes_a_spec_that_reads(task):
    from tunekit.driver.specs import fit_defaults, read_spec

    file = tunekit.init(task)
    assert read_spec(file).task == task and file.read_text().count("#") > 10
    assert not idle_settings(fit_defaults(read_spec(file)))
