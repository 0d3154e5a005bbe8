"""A spec's `command`, Ray Tune's domains, and files that would start a search of their own."""

from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from ray import tune

import tunekit
from tunekit.driver.specs import read_spec
from tunekit.spec.command import fill_in
from tunekit.spec.reading import read_document
from tunekit.spec.references import Reference

SEARCH = {"metric": "acc", "mode": "max"}


def spec_of(command, **more):
    return read_spec({"command": command, "space": {"lr": 0.1}, "search": SEARCH} | more)


def filled(command, **params):
    return fill_in(command.split(), params, {"epochs": 9})


def test_a_value_is_one_word_whatever_it_holds():
    text = "a b; $(touch x) '{epochs}'"
    assert filled("run --to {x} -n={epochs} {{x}} ${x}", x=text) == [
        *("run", "--to", text, "-n=9", "{x}", "${x}")
    ]
    with pytest.raises(ValueError, match="a shell would read the value"):
        fill_in(["bash", "-ec", "echo {x}"], {"x": text}, {})
    assert fill_in(["sh", "-c", "echo {x}"], {"x": 1e-5}, {})[2] == "echo 1e-05"


def test_args_suit_argparse():
    params = {"a": -1e-5, "on": True, "off": False, "none": None, "b": "-x", "c": [1, 2]}
    assert filled("{args}", **params) == ["--a", "-0.00001", "--on", "--b=-x", "--c", "[1,2]"]


@pytest.mark.parametrize(
    "value", ["a,b", "it's", "a=b c", "back\\", "a\\'b", "", 1e-5, None, [1, 2]]
)
def test_hydra_reads_an_override_as_it_was_meant(value):
    [word] = filled("{overrides}", model={"x": value})
    override = OverridesParser.create().parse_override(word)
    assert (override.key_or_group, override.value()) == ("model.x", value)


def test_a_setting_of_another_branch_is_left_out_with_its_option():
    command = "run --opt {opt} --momentum {opt.momentum} --name m{opt.momentum} --last"
    assert filled(command, opt={"name": "adam"}) == ["run", "--opt", "adam", "--last"]
    assert filled(command, opt={"name": "sgd", "momentum": 0.9})[3:5] == ["--momentum", "0.9"]


@pytest.mark.parametrize(
    ("command", "more", "message"),
    [
        ("run {rl}", {}, "nothing fills {rl}"),
        ("run", {}, "space.lr: the command never gets it"),
        ("run --all={args}", {}, "has to stand alone"),
        ("run {lr} | tee log", {}, "no shell runs it"),
        ("run '{lr}", {}, "no closing quotation"),
        ("", {}, "should be a command"),
        ("run {lr} {data}", {}, "give it with --data"),
        ("CUDA_VISIBLE_DEVICES=0 run {lr}", {}, "its own GPUs"),
        ("HF_TOKEN=made-up run {lr}", {}, "looks like a secret"),
        ("run {lr} --api-key made-up", {}, "looks like a secret"),
        ("run {lr}", {"task": "classification"}, "keep one of the two"),
        ("run {lr}", {"search": {"mode": "max"}}, "search.metric: is required"),
        ("run {lr}", {"search": SEARCH | {"pattern": "acc"}}, "needs parentheses"),
        ("run {lr}", {"resources": {"workers": 2}}, "torchrun"),
    ],
)
def test_mistakes_are_named(command, more, message):
    with pytest.raises(tunekit.SpecError) as refusal:
        spec_of(command, **more)
    assert message in str(refusal.value)


def test_a_command_runs_beside_its_spec_and_its_resolved_spec_reads_back():
    Path("project").mkdir()
    Path("project/train.py").touch()
    Path("project/spec.yaml").write_text(
        "command: >\n  python train.py \\\n  --lr {lr} --note 'a {lr} b' ''\n"
        "space: {lr: 1}\nsearch: {metric: acc, mode: max}"
    )
    spec = read_spec("project/spec.yaml")
    assert spec.task.words == ("python", "train.py", "--lr", "{lr}", "--note", "a {lr} b", "")
    assert spec.runtime.working_dir == str(Path("project").resolve())
    assert read_spec(spec.resolved()).resolved() == spec.resolved()
    Path("project/train.py").rename("train.py")
    assert read_spec("project/spec.yaml").runtime.working_dir == str(Path.cwd())


@pytest.mark.parametrize(
    "domain",
    [
        tune.randint(2, 5),
        tune.lograndint(1, 4),
        tune.qrandint(3, 12, 4),
        tune.qrandint(1, 4),
        tune.qlograndint(2, 8, 2),
        tune.quniform(0.2, 0.6, 0.2),
        tune.qloguniform(0.1, 0.4, 0.1),
        tune.choice([1, 2]),
    ],
)
def test_a_finite_domain_of_tune_has_the_values_that_tune_draws(domain):
    space = spec_of("run {args}", space={"x": domain}).space
    drawn = {round(float(each), 9) for each in domain.sample(size=500, random_state=0)}
    assert {point["x"] for point in space.grid()} == drawn


def test_tune_s_other_domains():
    space = {"a": {"b": tune.loguniform(1e-4, 1)}, "c": tune.uniform(0, 1)}
    written = {"a": {"b": {"loguniform": [1e-4, 1]}}, "c": {"uniform": [0, 1]}}
    assert read_document({"space": space}).data["space"] == written
    for domain in (tune.randn(), tune.sample_from(lambda _: 1)):
        with pytest.raises(tunekit.SpecError, match="no range to search in"):
            read_document({"space": {"x": domain}})


def test_a_file_s_own_search_is_not_started_by_its_import():
    Path("with_a_study.py").write_text(
        "import optuna\n"
        "study = optuna.create_study(storage='sqlite:///own.db')\n"
        "def objective(trial): return OFFSET\n"
        "OFFSET = 3\n"
        "def main(): optuna.create_study(storage='sqlite:///own.db')\n"
        "main()\n"
        "study.optimize(objective, n_trials=1)\n"
        "best = study.best_value\n"
        "print(1 / (best - 3))\n"
    )
    assert Reference(str(Path("with_a_study.py").resolve()), "objective").load()(None) == 3
    assert not Path("own.db").exists()
