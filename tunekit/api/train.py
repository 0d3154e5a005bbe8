"""`tunekit.train`: train one configuration, which is a spec's defaults or a search's winner."""

import logging
import os
from dataclasses import replace

from tunekit.api.notebook import notebook_progress
from tunekit.api.result import SearchResult, result_or_raise
from tunekit.driver.changes import CodeSnapshot, describe_changed
from tunekit.driver.launch import RunOptions, run_search
from tunekit.driver.resume import with_recorded_env
from tunekit.driver.specs import PathLike, load_any_spec, trains_on_val
from tunekit.errors import UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.ledger import Watcher
from tunekit.ledger.state import SearchState
from tunekit.ledger.storage.folders import StoredFolder, folder_at
from tunekit.ledger.trial import Trial
from tunekit.spec.credentials import refuse_credentials
from tunekit.spec.model import Spec
from tunekit.spec.reading import Overrides, Source
from tunekit.spec.references import PICKLE, Pickled
from tunekit.spec.sampler import SAMPLER_NAMES, SamplerChoice
from tunekit.spec.space import Constant, Group, Point
from tunekit.tasks.registry import TASKS
from tunekit.training.settings import TrainingSettings

logger = logging.getLogger(__name__)


def train(
    spec: Source,
    overrides: Overrides = (),
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    fresh: bool = False,
    watch: Watcher | None = None,
    address: str | None = None,
    with_val: bool = False,
    trial: int | None = None,
    accept_changes: bool = False,
) -> SearchResult:
    """Train the defaults of `spec`, or the winner of a search's folder, as a search of one trial.

    Only a `search.time` in `overrides` limits it. It needs no Ray, unless it has a cluster or
    several workers. The other arguments and the errors are those of `search`.

    Args:
        spec: A spec as `search` takes it, or the folder or URI of a search.
        out: The training's folder, by default `runs/<name>-train` or `runs/<name>-winner`.
        with_val: Whether to train on the validation split too, and keep the last epoch.
        trial: The trial to train in place of the winner, such as another on the Pareto front.
        accept_changes: Whether to resume a training whose code has changed since it stopped.
    """
    options = RunOptions(
        out=out,
        fresh=fresh,
        watch=watch or notebook_progress(),
        address=address,
        accept_changes=accept_changes,
        prefers_local=True,
        is_training=True,
    )
    if isinstance(spec, str | os.PathLike) and (folder := folder_at(spec)).has(folder.ledger):
        state, picked = _pick_trial(folder, trial)
        suffix = "winner" if trial is None else f"trial-{trial}"
        if with_val:
            suffix += "-with-val"
        options.is_stored_spec, options.origin = True, folder
        if not data:
            options.earlier_test_uses = state.test_uses
            options.earlier_membership = folder.read_membership()
        if isinstance(folder, StoredFolder) and not out:
            options.out = folder.storage.beside(f"{folder.storage.name}-{suffix}").uri
        checked = _stored_spec(folder, state, picked, overrides, data)
        checked = _without_other_parameters(checked, picked)
        point = picked.point
    elif trial is not None:
        raise UserError("--trial names a trial of a search, so give its folder and not a spec")
    else:
        point, suffix = Point(), "train"
        checked = load_any_spec(spec, overrides, data)
    if with_val or trains_on_val(checked):
        checked = _with_val(checked)
        logger.info("The validation split is trained on too")
    return result_or_raise(run_search(_single_trial_spec(checked, point, suffix), options))


def _pick_trial(folder: SearchFolder, number: int | None) -> tuple[SearchState, Trial]:
    """Return the state of the search in `folder`, and that trial or else the winner."""
    state = folder.read_state()
    if state and number is not None:
        if not 0 <= number < len(state.trials):
            raise UserError(f"the search in {folder.address()} has no trial {number}")
        return state, state.trials[number]
    if state is None or (winner := state.winner()) is None:
        raise UserError(f"the search in {folder.address()} has no winner yet")
    return state, winner


def _stored_spec(
    folder: SearchFolder,
    state: SearchState,
    trial: Trial,
    overrides: Overrides,
    data: PathLike | None,
) -> Spec:
    """Return the spec that a search ran with, and warn of any code that has changed since.

    A setting that the stage of `trial` did without goes back to the task's default.
    """
    stored = state.opened.spec
    kept = trial.params.keys() | {keys[0] for keys in trial.lacks}
    space = {key: node for key, node in stored["space"].items() if key in kept}
    changes = {"space": space, "search": stored["search"] | {"try_first": None}}
    if "folds" in stored["data"]:  # `auto` would decide anew for this one trial.
        folds = state.opened.epochs if state.opened.by_folds else None
        changes["data"] = stored["data"] | {"folds": folds}
    file, _, name = stored["task"].rpartition(":")
    if file == PICKLE:
        changes["task"] = Pickled.of(folder.read(folder.trainer) or b"", name)
    spec = load_any_spec(stored | changes, overrides, data)
    asked = {n: Constant(v) for n, v in trial.params.items() if n in state.suggested.dimensions}
    spec = replace(spec, space=Group({**asked, **spec.space.members}))
    refuse_credentials(spec.document, state.opened.spec)
    spec = with_recorded_env(state, spec)
    if changed := CodeSnapshot(spec).changed_since(state.opened):
        logger.warning(
            "%s since the search ran, so this training may not repeat its score",
            describe_changed(changed),
        )
    return spec


def _without_other_parameters(spec: Spec, trial: Trial) -> Spec:
    """Return `spec` without the parameters that `trial` never had, unless an override sets them.

    Another `search.epochs` also lifts the length that a built-in task's trial had of its own.
    """
    typed = [path[1:] for path in spec.document.overridden if path[0] == "space"]
    is_longer = ("search", "epochs") in spec.document.overridden and isinstance(spec.task, str)
    left_out = [
        keys
        for keys in [*trial.lacks, *([("max_epochs",)] if is_longer else [])]
        if not any(keys[: len(path)] == path or set(keys) <= set(path) for path in typed)
    ]
    return replace(spec, space=spec.space.without(left_out))


def _single_trial_spec(spec: Spec, point: Point, suffix: str) -> Spec:
    """Return the spec of a search of one trial, with the defaults for what `point` leaves open."""
    limit = spec.search.time if ("search", "time") in spec.document.overridden else None
    search: dict[str, object] = {"trials": 1, "time": limit, "concurrency": 1}
    search |= {"scheduler": "none", "confirm": False}
    search |= dict.fromkeys(["warm_start", "try_first", "target", "plateau", "trial_timeout"])
    if spec.search.sampler.name not in SAMPLER_NAMES:  # One trial needs none of the user's.
        search["sampler"] = SamplerChoice("auto")
    tracking, training = spec.tracking, spec.training
    if tracking and not tracking.experiment:  # Beside the search of the same spec.
        tracking = tracking.model_copy(update={"experiment": spec.name})
    if tracking and suffix != "train" and ("tracking", "register") not in spec.document.overridden:
        tracking = tracking.model_copy(update={"register_as": None})  # That is the search's.
    if trains_on_val(spec):  # No epoch can be picked by a score on what it was trained on.
        assert isinstance(training, TrainingSettings)
        training = training.model_copy(update={"eval_every": spec.search.epochs})
    return replace(
        spec,
        name=f"{spec.name[: 99 - len(suffix)]}-{suffix}",
        space=spec.space.at(spec.space.nearest(point)),
        search=spec.search.model_copy(update=search),
        training=training,
        tracking=tracking,
    )


def _with_val(spec: Spec) -> Spec:
    if not isinstance(spec.task, str) or spec.space.parts("dataset"):
        raise UserError("one's own code splits the data here, so --with-val cannot join its splits")
    if reason := TASKS[spec.task].no_training_on_val:
        raise UserError(reason)
    return replace(spec, data=spec.data.model_copy(update={"train_on_val": True}))
