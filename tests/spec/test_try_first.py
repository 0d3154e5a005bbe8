"""The spellings of a configuration in `search.try_first`."""

import pytest
from support import own_spec

from tunekit.driver.specs import read_spec
from tunekit.errors import SpecError

UNIT = {"uniform": [0, 1]}
SPACE = {
    "optimizer": {
        "choice": {"adam": {"eps": UNIT}, "sgd": {"momentum": UNIT}, "v1.5": {"k": UNIT}}
    },
    "head": {"dropout": UNIT, "norm": {"eps": UNIT}},
    "shape": {"choice": [{"name": "box", "size": {"w": 1}}, {"name": "box", "size": {"w": 2}}]},
}


def given(written):
    spec = read_spec(own_spec("Curve", SPACE, try_first=[written]))
    return spec.space.params(spec.space.point_of(spec.search.try_first[0]))


@pytest.mark.parametrize(
    "written",
    [
        {"optimizer": {"name": "sgd", "momentum": 0.9}},
        {"optimizer.momentum": 0.9, "optimizer": "sgd"},
        {"optimizer.name": "sgd", "optimizer.momentum": 0.9},
        {"params.optimizer": "sgd", "params.optimizer.momentum": 0.9},
        {"optimizer": "sgd", "optimizer.sgd.momentum": 0.9},
        {"space.optimizer.choice.sgd.momentum": 0.9},
    ],
)
def test_each_spelling_of_a_branch_gives_the_same(written):
    assert given(written)["optimizer"] == {"name": "sgd", "momentum": 0.9}


def test_groups_the_default_branch_and_mappings_among_choices():
    written = {"head.dropout": 0.1, "head": {"norm.eps": 0.2}, "optimizer.eps": 0.3}
    params = given(written | {"shape": "box", "shape.size.w": 2})
    assert params["head"] == {"dropout": 0.1, "norm": {"eps": 0.2}}
    assert params["optimizer"] == {"name": "adam", "eps": 0.3}
    assert params["shape"] == {"name": "box", "size": {"w": 2}}


def test_names_may_have_dots_of_their_own():
    assert given({"optimizer.v1.5.k": 0.2})["optimizer"] == {"name": "v1.5", "k": 0.2}
    space = {"class_weights": {"st. john": UNIT}}
    for written in ({"class_weights.st. john": 0.2}, {"class_weights": {"st. john": 0.2}}):
        spec = read_spec({"task": "segmentation", "space": space, "search": {"try_first": written}})
        assert spec.space.point_of(spec.search.try_first[0]) == {
            **spec.space.defaults(),
            "class_weights.st. john": 0.2,
        }


def test_nested_configurations_are_stored_as_they_were_written():
    written = [{"optimizer": "sgd"}, {"optimizer": {"eps": 0.1}, "head": {}}]
    assert read_spec(own_spec("Curve", SPACE, try_first=written)).search.try_first == written


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"optimizer.momentum": 0.9}, "belongs to the branch 'sgd'.*give optimizer: sgd"),
        ({"optimizer": "adam", "optimizer.sgd.momentum": 0.9}, "names both 'adam' and 'sgd'"),
        ({"optimizer": "sdg", "optimizer.momentum": 0.9}, "unknown branch 'sdg'"),
        ({"head.dropuot": 0.1}, r"\[0\]\.head\.dropuot: .*did you mean 'dropout'"),
        ({"haed.dropout": 0.1}, "did you mean 'head'"),
        ({"head.dropout": 2}, r"head\.dropout: 2 is not in the space's range"),
        ({"head.dropout": 0.1, "head": {"dropout": 0.2}}, r"head\.dropout: is given twice"),
        ({"x.y": 0.1}, "is not in the space's range"),
    ],
)
def test_mistakes_are_named(written, message):
    with pytest.raises(SpecError, match=message):
        given(written)
