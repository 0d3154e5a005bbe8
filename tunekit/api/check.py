"""`tunekit.check`: is a spec sound, does its model learn, and what will its search cost?"""

import logging
from collections.abc import Hashable
from dataclasses import dataclass

from tunekit.api.dry_run import Stage, stage_for
from tunekit.api.estimate import Estimate, estimate, kinds_of_trials
from tunekit.driver.preparation import prepare
from tunekit.driver.specs import PathLike, fit_defaults, read_spec
from tunekit.engine import dry_run
from tunekit.engine.dry_run import Cost, DryRunFailed
from tunekit.progress import timed
from tunekit.spec.document import did_you_mean
from tunekit.spec.model import Spec
from tunekit.spec.reading import Overrides, Source
from tunekit.tasks.base.task import Prepared

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CheckResult:
    name: str
    data: dict[str, str]
    """Facts by heading. Of one's own data set, only the sizes."""
    training: str | None = None
    """What the baseline was seen to do."""
    problem: str | None = None
    """Why a search would be in vain. There is then no estimate."""
    estimate: Estimate | None = None


def check(spec: Source, overrides: Overrides = (), *, data: PathLike | None = None) -> CheckResult:
    """Takes what `search` takes, and raises `UserError` where that would."""
    checked = fit_defaults(read_spec(spec, overrides, data))
    prepared, is_built_in = prepare(checked), isinstance(checked.task, str)
    facts = prepared.describe()
    with stage_for(checked, prepared, own_features=is_built_in) as stage:
        try:
            imports, _ = timed(lambda: stage.as_a_trial(dry_run.load_trainer, {}))
            if any(map(checked.space.parts, ["dataset", "metric", "hooks"])) and is_built_in:
                sizes = _try_parts(stage, checked)
                facts = facts or {"Samples": sizes}
            training, costs = (_try_loop if is_built_in else _try_own)(stage, checked, prepared)
        except DryRunFailed as failure:
            return CheckResult(checked.name, facts, problem=str(failure))
    found = estimate(checked, prepared, stage.placement, costs, imports)
    return CheckResult(checked.name, facts, training, estimate=found)


def _try_parts(stage: Stage, spec: Spec) -> str:
    """Only a run tells what metrics one's own parts give, and how much data."""
    metrics, sizes = stage.at_full_speed(dry_run.short_trial, spec.space.baseline())
    if (goal := spec.goal.metric) not in metrics:
        raise DryRunFailed(f"a trial lacks search.metric, '{goal}'{did_you_mean(goal, metrics)}")
    return ", ".join(f"{size:,} {split}" for split, size in sizes.items() if size)


def _try_loop(stage: Stage, spec: Spec, prepared: Prepared) -> tuple[str, dict[Hashable, Cost]]:
    logger.info("Overfitting one batch with the defaults")
    fit = stage.at_full_speed(dry_run.overfit_one_batch, spec.space.baseline())
    if fit.problem:
        raise DryRunFailed(f"the defaults cannot overfit one batch: {fit.problem}")
    kinds = kinds_of_trials(spec, prepared)
    logger.info("Timing %d kind%s of trial", len(kinds), "s" * (len(kinds) > 1))
    costs = {kind: stage.as_a_trial(dry_run.time_loop, params) for kind, params in kinds.items()}
    fell = f"from {fit.losses[0]:.3g} to {fit.losses[-1]:.3g} in {len(fit.losses)} steps"
    return f"on one batch of {fit.samples}, the loss fell {fell}", costs


def _try_own(stage: Stage, spec: Spec, prepared: Prepared) -> tuple[str, dict[Hashable, Cost]]:
    logger.info("Running the first epoch with the defaults")
    baseline, metric = spec.space.baseline(), spec.goal.metric
    epoch, cost = stage.as_a_trial(dry_run.first_epoch, baseline)
    stage.as_a_trial(dry_run.second_epoch, baseline)
    if epoch.metrics and metric not in epoch.metrics:
        logger.warning("The first epoch lacks '%s'%s", metric, did_you_mean(metric, epoch.metrics))
    gave = ", ".join(f"{name} {value:.4g}" for name, value in epoch.metrics.items())
    return f"the first epoch gave {gave or 'no metrics'}", {prepared.cost_class(baseline): cost}
