import pytest
from support import own_spec

from tunekit.driver.specs import prepare, read_spec
from tunekit.errors import SpecError

OWN = {"task": "some.module:objective", "search": {"mode": "min"}}
BUILT_IN = {"task": "classification"}
NESTED = {
    "default": "sgd",
    "choice": {
        "adam": {"eps": {"choice": [1e-8, 1e-6]}},
        "sgd": {"momentum": {"choice": {"off": None, "on": {"beta": {"int": [1, 3]}}}}},
    },
}


def space(base, *overrides, **members):
    return read_spec(base | {"space": members}, overrides).space


def defaults(base, *overrides, **members):
    found = space(base, *overrides, **members)
    return found.params(found.defaults())


@pytest.mark.parametrize(
    ("written", "default"),
    [
        ({"uniform": [0, 1]}, 0.5),
        ({"loguniform": [1e-4, 1e-2]}, 1e-3),
        ({"int": [1, 9], "step": 4}, 5),
        ({"int": [4, 64], "log": True}, 16),
        ({"uniform": [0, 1], "step": 0.1, "default": 0.3}, 0.3),
        ({"choice": ["b", "a"]}, "b"),
        ({"choice": [[1, 2], [3]], "default": [3]}, [3]),
        ({"choice": [1, None], "default": None}, None),
        ({"value": [1, 2]}, [1, 2]),
        ({"depth": {"int": [1, 3]}, "width": 4}, {"depth": 2, "width": 4}),
        (NESTED, {"name": "sgd", "momentum": {"name": "off"}}),
    ],
)
def test_the_default_of_each_kind(written, default):
    found = defaults(OWN, x=written)["x"]
    assert found == default and type(found) is type(default)


def test_the_tasks_default_is_used_where_it_fits():
    assert defaults(BUILT_IN, lr={"loguniform": [1e-3, 1]})["lr"] == 1e-3
    assert defaults(BUILT_IN, lr={"loguniform": [1e-2, 1]})["lr"] == 0.1
    assert defaults(BUILT_IN, batch_size={"choice": [32, 64]})["batch_size"] == 64
    assert defaults(BUILT_IN)["backbone"] == "resnet18.a1_in1k"


def test_a_branchs_name_stands_for_it_with_its_defaults():
    assert defaults(BUILT_IN, optimizer="sgd")["optimizer"]["momentum"] == 0.9
    assert defaults(BUILT_IN, optimizer={"choice": ["sgd"]})["optimizer"]["name"] == "sgd"
    assert defaults(OWN, "space.x=adam", x=NESTED)["x"] == {"name": "adam", "eps": 1e-8}


def test_the_grid_visits_each_branch_once():
    found = space(OWN, x=NESTED, y={"uniform": [0, 0.35], "step": 0.1})
    points = list(found.grid())
    assert len(points) == len({str(point) for point in points}) == (2 + 1 + 3) * 4
    assert points[-1] == {"x": "sgd", "x.sgd.momentum": "on", "x.sgd.momentum.on.beta": 3, "y": 0.3}


@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (OWN, {"x": [1, 2]}, "a bare list"),
        (OWN, {"x": {"uniform": [0, 1], "default": 2}}, "outside the range"),
        (OWN, {"x": {"uniform": [2, 1]}}, r"did you mean \[1, 2\]"),
        (OWN, {"x": {"uniform": [0, float("inf")]}}, "finite"),
        (OWN, {"x": {"int": [0, 9], "log": True}}, "above 0"),
        (OWN, {"x": {"int": [0, 8], "step": 2, "default": 3}}, "not on a step"),
        (OWN, {"x": {"int": [0.5, 2]}}, "whole number"),
        (OWN, {"x": {"log_uniform": [1, 2]}}, "did you mean 'loguniform'"),
        (OWN, {"x": {"uniform": [1, 2], "defualt": 1}}, "did you mean 'default'"),
        (OWN, {"x": {"uniform": [1, 2], "int": [1, 2]}}, "keep one"),
        (OWN, {"x": {"choice": []}}, "a list of values"),
        (OWN, {"x": {"choice": [1, 1]}}, "given twice"),
        (OWN, {"x": {"choice": ["relu"], "default": "rleu"}}, "did you mean 'relu'"),
        (OWN, {"default": 1}, "reserved"),
        (OWN, {"x": {"choice": {"a": {"name": 1}}}}, "reserved"),
        (BUILT_IN, {"optimizer": {"choice": {"adamw": {"momentum": 0.9}}}}, "unknown setting"),
        (BUILT_IN, {"optimizer": "sgdd"}, "did you mean 'sgd'"),
        (BUILT_IN, {"momentum": 0.9}, "belongs in a branch"),
        (BUILT_IN, {"batch_size": {"uniform": [8, 64]}}, "did you mean 'int'"),
        (BUILT_IN, {"dropout": {"uniform": [0, 2]}}, "less than 1"),
        (BUILT_IN, {"augment": {"choice": ["none", "lite"]}}, r"choice\[1\].*mean 'light'"),
    ],
)
def test_refusals(base, members, message):
    with pytest.raises(SpecError, match=message) as refused:
        space(base, **members)
    assert len(refused.value.problems) == 1


@pytest.mark.parametrize(
    ("written", "hint"),
    [("no", "false"), ({"choice": [1, "None"]}, "null"), ({"min": 0, "max": 1}, "uniform")],
)
def test_constants_that_look_like_something_else_get_a_warning(written, hint, caplog):
    prepare(read_spec(own_spec("plain", {"y": written}, epochs=1)))
    [warning] = caplog.messages
    assert warning.startswith("space.y") and hint in warning
