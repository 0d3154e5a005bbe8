"""Finds the ranges at whose end the best trials lie, and how far each can be widened."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

from tunekit.spec.space import Range

_AT_THE_END = 0.05
"""A winner within this share of a range's end is at its edge, wherever the others are."""
_NEAR_THE_END = 0.15
"""So are the best trials if the winner and half of them lie within this share."""
_BEYOND = 0.25
"""A range is widened by this share of its width."""


def position(span: Range, value: float) -> float:
    """Return where `value` lies in a range, from 0 to 1, on the scale that it is sampled on."""
    if span.log:
        return math.log(value / span.low) / math.log(span.high / span.low)
    return (value - span.low) / (span.high - span.low)


def value_at(span: Range, place: float, rounding: Callable[[float], int]) -> float:
    """Return the value whose `position` is `place`, on a step of the range or with few digits."""
    width = span.high - span.low
    value = span.low * (span.high / span.low) ** place if span.log else span.low + place * width
    if span.step:
        return span.nearest(span.low + rounding((value - span.low) / span.step) * span.step)
    digit = math.floor(math.log10(min(value, width) if span.log else width)) - 1
    return float(f"{rounding(value / 10**digit)}e{digit}")


def widened(span: Range, best: Sequence[float]) -> Range:
    """Return `span` with the end moved out at which the `best` values lie, if they lie at one.

    The winner's value comes first in `best`.
    """
    if span.low == span.high or (span.step and span.high - span.low < 1.5 * span.step):
        return span
    places = [position(span, value) for value in best]
    if _is_at_the_edge(places):
        return replace(span, low=_outer_bound(span, span.low, -_BEYOND, math.floor))
    if _is_at_the_edge([1 - place for place in places]):
        return replace(span, high=_outer_bound(span, span.high, 1 + _BEYOND, math.ceil))
    return span


def _is_at_the_edge(distances: Sequence[float]) -> bool:
    winner = distances[0]
    return winner <= _AT_THE_END or max(winner, statistics.median(distances)) <= _NEAR_THE_END


def _outer_bound(
    span: Range, bound: float, place: float, rounding: Callable[[float], int]
) -> float:
    """Return the bound at `place`, but only halfway to 0 or 1, which many settings must not reach.

    If no step of the range lies that way, the bound stays.
    """
    further = value_at(span, place, rounding)
    for limit in (0,) if span.whole or span.high > 1 else (0, 1):
        if min(bound, further) <= limit <= max(bound, further):
            halfway = span.nearest(float(f"{(bound + limit) / 2:.12g}"))
            is_between = (halfway - limit) * (bound - limit) > 0
            return halfway if is_between else bound
    return further
