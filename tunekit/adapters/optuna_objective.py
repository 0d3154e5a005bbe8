"""The adapter for an Optuna objective, which gets a real `Trial` of a study that has no other."""

import json
import re
import reprlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from tunekit.adapters.base import JobSession
from tunekit.adapters.recording import NeverScored, Suggestions
from tunekit.adapters.reporting import Pruned, ReportingAdapter
from tunekit.contract import JobStopped
from tunekit.spec.space import Choice, Range, flatten

_MAX_ATTRIBUTE_LENGTH = 5000
_DIRECTIONS = {"min": StudyDirection.MINIMIZE, "max": StudyDirection.MAXIMIZE}


class OptunaAdapter(ReportingAdapter):
    """Calls `objective(trial)`. As in Optuna, the score is the value that it returns."""

    returns_its_score = True

    def __init__(self, session: JobSession, objective: Callable[[optuna.Trial], Any]) -> None:
        super().__init__(session)
        self._objective = objective
        self._suggestions = Suggestions()
        self.is_stopped = False
        """Whether the search has pruned the trial, which the objective is yet to find out."""

    def call(self) -> object:
        directions = [_DIRECTIONS[each.mode] for each in self.session.goal.objectives]
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(directions=directions, sampler=_Sampler(self))
        trial = _Trial(study, self)
        try:
            returned = self._objective(trial)
        except optuna.TrialPruned:
            if not self.is_stopped:
                raise Pruned from None
        finally:  # Optuna asks no sampler about a parameter that has a single value.
            for name in trial.params.keys() - self._suggestions.params.keys():
                self.suggest(name, trial.distributions[name])
        if self.is_stopped:
            raise JobStopped
        limited = {each.metric for each in self.session.goal.constraints}
        for name in trial.constraints.keys() - limited:
            self.session.recorder.warnings.add(
                f"The objective's constraint counts only with search.constraints='{name} <= 0'"
            )
        numbers = {k: v for k, v in trial.user_attrs.items() if k in limited}
        return numbers | trial.constraints | self._by_objective(returned)

    def suggest(self, name: str, distribution: BaseDistribution) -> Any:
        """Return the value of a parameter that the objective asks for, and take note of it.

        That is the trial's own value if the spec or an earlier job has settled it, or else the
        sampler's proposal if that is on offer. Otherwise it is drawn at random, except that the
        baseline gets the middle of a range and the first of a choice.
        """
        job = self.session.job
        dimension, objects = _dimension_of(distribution)
        given = flatten(job.params) | dict(job.params)
        if name in given:
            label = Choice.label(given[name])
        elif name in job.proposal and job.proposal[name] in (objects or dimension):  # type: ignore
            label = job.proposal[name]
        else:
            label = dimension.default if job.trial == 0 else self._draw(name, dimension)
        if isinstance(dimension, Range):
            value = plain = int(label) if dimension.whole else float(label)  # type: ignore[arg-type]
            self._suggestions.ranges[name] = asdict(dimension)
        elif label in objects:
            value, plain = objects[label], dimension.values[label]
            self._suggestions.ranges[name] = list(dimension.values.values())
        else:
            offered = reprlib.repr(list(objects))
            raise NeverScored(f"space.{name} has {label!r}, and the objective offers {offered}")
        self._suggestions.params[name] = plain
        self.session.recorder.suggestions = self._suggestions
        return value

    def set_user_attr(self, key: str, value: Any) -> None:
        """Take note of an attribute. One that is large, or no plain data, is kept as short text."""
        try:
            text = json.dumps(value, allow_nan=False, default=lambda each: each.tolist())
        except (AttributeError, TypeError, ValueError):
            text = ""
        is_plain = 0 < len(text) <= _MAX_ATTRIBUTE_LENGTH
        self._suggestions.user_attrs[str(key)] = (
            json.loads(text) if is_plain else reprlib.repr(value)
        )
        self.session.recorder.suggestions = self._suggestions

    def _draw(self, name: str, dimension: Range | Choice) -> Any:
        job = self.session.job
        rng = np.random.default_rng([job.seed, abs(job.trial), zlib.crc32(name.encode())])
        if isinstance(dimension, Choice):
            return list(dimension.values)[rng.integers(len(dimension.values))]
        return _at_share(dimension, rng.random())

    def _by_objective(self, returned: Any) -> dict[str, Any]:
        names = [each.metric for each in self.session.goal.objectives]
        values = list(returned) if isinstance(returned, Sequence) else [returned]
        if returned is None or len(values) != len(names):
            raise NeverScored(
                f"the objective returned {reprlib.repr(returned)}, and the search needs "
                f"{', '.join(names)}. Several are named in order, as in "
                "search.objectives={flops: min, accuracy: max}"
            )
        return dict(zip(names, values, strict=True))


class _Sampler(optuna.samplers.RandomSampler):
    def __init__(self, adapter: OptunaAdapter) -> None:
        super().__init__()
        self._adapter = adapter

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self._adapter.suggest(param_name, param_distribution)


class _Trial(optuna.Trial):
    def __init__(self, study: optuna.Study, adapter: OptunaAdapter) -> None:
        super().__init__(study, study.ask().number)
        self._adapter = adapter
        self._steps: set[int] = set()

    @property
    def number(self) -> int:
        return self._adapter.session.context.trial

    def report(self, value: float, step: int) -> None:
        super().report(value, step)
        if self._adapter.is_stopped:  # The objective has not asked whether it should prune.
            raise JobStopped
        if step not in self._steps and not self._adapter.session.goal.constraints:
            self._steps.add(step)
            try:
                self._adapter.report(value)
            except JobStopped:
                self._adapter.is_stopped = True

    def should_prune(self) -> bool:
        return self._adapter.is_stopped

    def set_user_attr(self, key: str, value: Any) -> None:
        super().set_user_attr(key, value)
        self._adapter.set_user_attr(key, value)


def _dimension_of(distribution: Any) -> tuple[Range | Choice, dict[Any, Any]]:
    """Return a distribution as a dimension, and for a choice each of its objects by its label."""
    if isinstance(distribution, CategoricalDistribution):
        plain = [_as_plain_data(each) for each in distribution.choices]
        if len(set(map(Choice.label, plain))) < len(set(map(id, distribution.choices))):
            plain = [p if plain.count(p) == 1 else f"{p} ({n})" for n, p in enumerate(plain)]
        labels = list(map(Choice.label, plain))
        choice = Choice(dict(zip(labels, plain, strict=True)), labels[0])
        return choice, dict(zip(labels, distribution.choices, strict=True))
    is_whole = isinstance(distribution, IntDistribution)
    low, high = distribution.low, distribution.high
    span = Range(low, high, low, is_whole, distribution.log, distribution.step)
    return replace(span, default=_at_share(span, 0.5)), {}


def _at_share(span: Range, share: float) -> float:
    """Return the value at a share of a range. Its ends are as likely as its other steps."""
    half = (span.step or 0) / 2
    low, high = span.low - half, span.high + half
    value = low * (high / low) ** share if span.log else low + share * (high - low)
    return span.within(float(f"{value:.12g}"))


def _as_plain_data(choice: Any) -> Any:
    """Return what stands for a choice in the ledger. Optuna lets objectives offer any object."""

    def describe(each: Any) -> Any:
        if isinstance(each, np.generic):
            return each.item()
        return getattr(each, "__name__", None) or re.sub(r" at 0x\w+", "", repr(each))

    return json.loads(json.dumps(choice, default=describe, skipkeys=True))
