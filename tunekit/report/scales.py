"""Where a value lies in its range."""

import math

from tunekit.spec.space import Range


def position(span: Range, value: float) -> float:
    """0 at the low end and 1 at the high one, on the scale that the range is sampled on."""
    if span.log:
        return math.log(value / span.low) / math.log(span.high / span.low)
    return (value - span.low) / (span.high - span.low)


def value_at(span: Range, place: float) -> float:
    """The reverse of `position`."""
    if span.log:
        return span.low * (span.high / span.low) ** place
    return span.low + place * (span.high - span.low)
