"""Settings that are idle in a spec: whatever value a search gave them, it would score the same.

Each task lists its own in the method `idle` of its settings. The loop's are here.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tunekit.spec.space import Branch, Group


class Idle(NamedTuple):
    name: str
    """The setting's name as a dimension, such as `schedule.step.gamma`."""
    reason: str
    remedy: str
    """What would make it count."""


def within(space: Group, key: str, branch: str, setting: str) -> list[Any]:
    """The extremes of a setting in one branch of `key`. There are none without that branch."""
    node = space.members[key]
    if isinstance(node, Branch) and branch in node.groups:
        return node.groups[branch].extremes(setting)
    return []


def idle_with_term(space: Group, term: str, *names: str) -> Iterator[Idle]:
    """The settings `names`, which only shape one term of the loss, if its weight is always 0."""
    weights = space.members["loss_weights"]
    if isinstance(weights, Group) and term in weights.members and weights.extremes(term) == [0]:
        for name in names:
            yield Idle(name, f"the term '{term}' has no weight", f"raise space.loss_weights.{term}")


def idle_in_the_loop(space: Group, epochs: int, key: str = "search.epochs") -> Iterator[Idle]:
    """`key` is the setting that gives the `epochs`."""
    if within(space, "optimizer", "sgd", "momentum") == [0]:
        yield Idle("optimizer.sgd.nesterov", "there is no momentum", "raise momentum")
    yield from _in_the_schedule(space, epochs, key)
    yield from idle_with_term(space, "regularizer", "regularizer")
    least_epochs = space.extremes("min_epochs")
    if min(least_epochs) >= epochs:
        yield Idle("patience", "no trial may end early", f"keep space.min_epochs below {key}")
    earliest = 1 + min(patience or epochs for patience in space.extremes("patience"))
    if max(least_epochs) <= earliest:
        reason = f"patience cannot run out before epoch {earliest}"
        yield Idle("min_epochs", reason, "search higher values")


def _in_the_schedule(space: Group, epochs: int, key: str) -> Iterator[Idle]:
    if min(within(space, "schedule", "step", "every"), default=0) >= epochs:
        for name in ("schedule.step.every", "schedule.step.gamma"):
            yield Idle(name, "training ends before the rate falls", f"keep every below {key}")
    elif within(space, "schedule", "step", "gamma") == [1]:
        yield Idle("schedule.step.every", "the rate never falls", "lower gamma")
    if min(within(space, "schedule", "cosine_restarts", "t0"), default=0) >= epochs:
        reason = "training ends before the first restart"
        yield Idle("schedule.cosine_restarts.t_mult", reason, f"keep t0 below {key}")
