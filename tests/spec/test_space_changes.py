"""Which changes leave a space with all of its configurations."""

import pytest

from tunekit.spec.space_changes import space_changes
from tunekit.spec.space_reader import space_of

UNIT = {"uniform": [0, 1]}
SGD = {"name": "sgd", "momentum": 0.9}


def verdicts(before, now):
    spaces = (space_of({"space": {"p": written}}) for written in (before, now))
    return {change.key: change.is_wider for change in space_changes(*spaces)}


@pytest.mark.parametrize(
    ("narrow", "wide", "key"),
    [
        (UNIT, {"uniform": [-1, 1]}, "p"),
        ({"uniform": [0.1, 1]}, {"loguniform": [0.01, 1]}, "p"),
        (UNIT | {"step": 0.2}, UNIT | {"step": 0.1}, "p"),
        (UNIT | {"step": 0.5}, UNIT, "p"),
        ({"int": [2, 6], "step": 2}, {"int": [1, 6]}, "p"),
        ({"int": [1, 2]}, {"choice": [1, 2, "all"]}, "p"),
        ({"choice": [0.1, 0.3]}, UNIT, "p"),
        ({"choice": ["a", [1]]}, {"choice": [[1], "b", "a"]}, "p"),
        (0, UNIT, "p"),
        (None, {"choice": [1, None]}, "p"),
        ({"a": 1}, {"a": 1, "b": UNIT}, "p.b"),
        (SGD, {"choice": {"adam": {}, "sgd": {"momentum": 0.9}}}, "p.choice.adam"),
        (SGD, SGD | {"momentum": UNIT}, "p.choice.sgd.momentum"),
    ],
)
def test_a_widening_is_not_one_in_reverse(narrow, wide, key):
    assert verdicts(narrow, wide) == {key: True}
    assert verdicts(wide, narrow) == {key: False}


def test_a_constant_mapping_can_become_a_branch_or_a_group():
    assert verdicts({"value": SGD}, SGD | {"momentum": UNIT}) == {"p.choice.sgd.momentum": True}
    assert verdicts({"value": {"a": 1}}, {"a": UNIT}) == {"p.a": True}
    assert verdicts({"choice": [SGD]}, SGD | {"momentum": UNIT}) == {"p": True}


@pytest.mark.parametrize(
    ("before", "now"),
    [
        (UNIT, {"uniform": [0.5, 2]}),
        (UNIT | {"step": 0.2}, UNIT | {"step": 0.5}),
        ({"int": [0, 4], "step": 2}, {"int": [-1, 5], "step": 2}),
        (1, 2),
        (True, UNIT),
        ({"choice": ["sgd"]}, {"choice": {"sgd": {}, "adam": {}}}),
        ({"value": {"name": 1}}, SGD),
    ],
)
def test_other_changes_lose_configurations(before, now):
    assert verdicts(before, now) == {"p": False}


def test_defaults_and_the_order_of_choices_are_no_change():
    assert not verdicts(UNIT, UNIT | {"default": 0.2})
    assert not verdicts({"choice": [1, 2]}, {"choice": [2, 1]})
