"""`tunekit.check`: is a spec sound, does its model learn, and what will its search cost?"""

import logging
import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path

from tunekit.api.dry_run import DryRunner, dry_runner
from tunekit.api.estimate import Estimate, estimate, estimate_stages, kinds_of_trials
from tunekit.api.preview import preview_file, save_preview
from tunekit.driver.launch import tracking_uri
from tunekit.driver.specs import PathLike, fit_defaults, prepare, read_spec, with_checked_sampler
from tunekit.engine import dry_run
from tunekit.engine.dry_run import Cost, DryRunFailed
from tunekit.plurals import counted
from tunekit.progress import timed
from tunekit.spec.document import did_you_mean
from tunekit.spec.model import Spec
from tunekit.spec.reading import Overrides, Source
from tunekit.tasks.base.stages import TrialView
from tunekit.tasks.base.task import Prepared
from tunekit.tracking.access import check_access

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CheckResult:
    """What `check` found out about a spec, its data and its training."""

    name: str
    data: dict[str, str]
    """Facts about the data, by heading. For one's own data set, they are only its sizes."""
    training: str | None = None
    """What the baseline was seen to do."""
    problem: str | None = None
    """Why a search would fail. There is then no estimate."""
    estimate: Estimate | None = None
    preview: Path | None = None
    """A contact sheet of the data with its labels drawn on."""


def check(
    spec: Source,
    overrides: Overrides = (),
    *,
    data: PathLike | None = None,
    preview: PathLike | None = None,
) -> CheckResult:
    """Check a spec and its data, try its training, and estimate what its search will cost.

    It takes the arguments that `search` takes, and raises `UserError` where that would. A contact
    sheet of the data with its labels goes to `preview`, by default `runs/<name>.preview.png`.
    """
    checked = with_checked_sampler(fit_defaults(read_spec(spec, overrides, data)))
    if checked.tracking and (uri := tracking_uri(checked, None)):
        check_access(uri, checked.tracking.experiment or checked.name)
    file = preview_file(checked.name, preview)
    prepared = prepare(checked)
    saved = save_preview(prepared.preview(), file)
    return replace(_try_out(checked, prepared), preview=saved)


def _try_out(checked: Spec, prepared: Prepared) -> CheckResult:
    is_built_in = isinstance(checked.task, str)
    facts = prepared.describe()
    with dry_runner(checked, prepared, recompute_features=is_built_in) as runner:
        try:
            import_seconds, _ = timed(lambda: runner.run_as_a_trial(dry_run.load_trainer, {}))
            if any(map(checked.space.parts, ["dataset", "metric", "hooks"])) and is_built_in:
                sizes = _try_own_parts(runner, checked)
                facts = facts or {"Samples": sizes}
            if prepared.planner:
                return _check_stages(runner, checked, prepared, facts)
            try_training = _try_built_in_task if is_built_in else _try_own_trainer
            training, costs = try_training(runner, checked, prepared)
        except DryRunFailed as failure:
            return CheckResult(checked.name, facts, problem=str(failure))
    found = estimate(checked, prepared, runner.placement, costs, import_seconds)
    return CheckResult(checked.name, facts, training, estimate=found)


def _try_own_parts(runner: DryRunner, spec: Spec) -> str:
    """Run a short trial, since only that shows the metrics and sizes of one's own parts."""
    metrics, sizes = runner.run_on_all_cores(dry_run.short_trial, spec.space.baseline())
    if (goal := spec.goal.metric) not in metrics:
        raise DryRunFailed(f"a trial lacks search.metric, '{goal}'{did_you_mean(goal, metrics)}")
    return ", ".join(f"{size:,} {split}" for split, size in sizes.items() if size)


def _try_built_in_task(
    runner: DryRunner, spec: Spec, prepared: Prepared
) -> tuple[str, dict[Hashable, Cost]]:
    training = _overfit(runner, spec)
    kinds = kinds_of_trials(spec, prepared)
    logger.info("Timing %s of trial", counted(len(kinds), "kind"))
    costs = {
        kind: runner.run_as_a_trial(dry_run.time_loop, params) for kind, params in kinds.items()
    }
    return training, costs


def _overfit(runner: DryRunner, spec: Spec) -> str:
    logger.info("Overfitting one batch with the defaults")
    fit = runner.run_on_all_cores(dry_run.overfit_one_batch, spec.space.baseline())
    if fit.problem:
        raise DryRunFailed(f"the defaults cannot overfit one batch: {fit.problem}")
    fell = f"from {fit.losses[0]:.3g} to {fit.losses[-1]:.3g} in {len(fit.losses)} steps"
    return f"on one batch of {fit.samples}, the loss fell {fell}"


def _check_stages(
    runner: DryRunner, spec: Spec, prepared: Prepared, facts: dict[str, str]
) -> CheckResult:
    """Time the machine on the first stage, and let the planner go through the others."""
    assert prepared.planner is not None
    training, limit = _overfit(runner, spec), spec.search.time or math.inf
    first = prepared.planner.next_stage([], limit, limit, runner.placement.slots)
    assert first is not None
    params = dict(first.params)
    metrics, _ = runner.run_as_a_trial(dry_run.short_trial, params)
    cost = runner.run_as_a_trial(dry_run.time_loop, spec.space.baseline() | params)
    trial = TrialView(params, metrics)
    found, steps = estimate_stages(spec, prepared, runner.placement, trial, cost)
    plan = {f"Step {n}": text for n, text in enumerate([first.description, *steps], 1)}
    return CheckResult(spec.name, facts | plan, training, estimate=found)


def _try_own_trainer(
    runner: DryRunner, spec: Spec, prepared: Prepared
) -> tuple[str, dict[Hashable, Cost]]:
    logger.info("Running the first epoch with the defaults")
    baseline = spec.space.baseline()
    metric = spec.goal.metric
    epoch, cost = runner.run_as_a_trial(dry_run.first_epoch, baseline)
    runner.run_as_a_trial(dry_run.second_epoch, baseline)
    if epoch.metrics and metric not in epoch.metrics:
        logger.warning("The first epoch lacks '%s'%s", metric, did_you_mean(metric, epoch.metrics))
    gave = ", ".join(f"{name} {value:.4g}" for name, value in epoch.metrics.items())
    return f"the first epoch gave {gave or 'no metrics'}", {prepared.cost_class(baseline): cost}
