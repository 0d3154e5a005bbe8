"""Read one numeric range of a search space."""

import math
import reprlib
from dataclasses import replace
from decimal import Decimal
from typing import Any

from tunekit.spec.space import Range

LARGEST = 1e18

# The keys that may stand beside each kind of range.
RANGE_OPTIONS = {
    "uniform": ["default", "step"],
    "loguniform": ["default"],
    "int": ["default", "step", "log"],
}


class RangeError(ValueError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def read_range(kind: str, written: dict[str, Any], task_default: Any) -> Range:
    whole = kind == "int"
    bounds = written[kind]
    if not isinstance(bounds, list) or len(bounds) != 2:
        raise RangeError(kind, f"should be [low, high], not {reprlib.repr(bounds)}")
    low, high = (_number(kind, bound, whole) for bound in bounds)
    log = written.get("log", False) if whole else kind == "loguniform"
    if not isinstance(log, bool):
        raise RangeError("log", f"should be true or false, not {reprlib.repr(log)}")
    if low > high:
        raise RangeError(kind, f"the low bound is above the high one; did you mean {bounds[::-1]}?")
    if log and low <= 0:
        message = f"a log range must lie above 0, and this one starts at {bounds[0]}"
        raise RangeError(kind, f"{message}; bounds are real values, such as 1e-5, not exponents")
    step = _step(kind, written, log)
    if step is not None:
        span, stride = Decimal(str(high)) - Decimal(str(low)), Decimal(str(step))
        if span > stride * Decimal(LARGEST):
            raise RangeError("step", "is too small for the range")
        high = type(high)(Decimal(str(high)) - span % stride)
    found = Range(low, high, low, whole, log, step)
    return replace(found, default=_default(found, written, task_default))


def _step(kind: str, written: dict[str, Any], log: bool) -> float | None:
    if "step" not in written or "step" not in RANGE_OPTIONS[kind]:
        return 1 if kind == "int" else None
    step = _number("step", written["step"], whole=kind == "int")
    if step <= 0:
        raise RangeError("step", f"should be above 0, not {step}")
    if log and step != 1:
        raise RangeError("step", "a log range cannot have a step")
    return step


def _default(found: Range, written: dict[str, Any], task_default: Any) -> float:
    low, high = found.low, found.high
    if "default" in written:
        default = _number("default", written["default"], found.whole)
        if not low <= default <= high:
            raise RangeError("default", f"{default} is outside the range [{low}, {high}]")
        if default not in found:
            hint = f"did you mean {found.nearest(default)}?"
            raise RangeError("default", f"{default} is not on a step of the range; {hint}")
        return found.nearest(default)
    if task_default in found:
        return found.nearest(task_default)
    middle = math.sqrt(low) * math.sqrt(high) if found.log else (low + high) / 2
    return min(max(found.nearest(float(f"{middle:.12g}")), low), high)


def _number(key: str, value: Any, whole: bool) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise RangeError(key, f"should be a number, not {reprlib.repr(value)}")
    if not abs(value) <= LARGEST:
        raise RangeError(key, f"should be a finite number, at most {LARGEST:g} in size")
    if whole and value != int(value):
        raise RangeError(key, f"should be a whole number, not {value}; did you mean 'uniform'?")
    return int(value) if whole else float(value)
