"""The spec of `train`: one configuration, be it the defaults or a search's winner."""

import logging
from dataclasses import replace

from tunekit.data.membership import Membership
from tunekit.driver.changes import CodeSnapshot, have_changed
from tunekit.driver.resume import with_variables_of
from tunekit.errors import UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.spec.model import Spec
from tunekit.spec.space import Point
from tunekit.training.settings import TrainingSettings

logger = logging.getLogger(__name__)


def pick(folder: SearchFolder, number: int | None) -> tuple[SearchState, Point]:
    """Of the search in `folder`, its state and that trial's point, or else its winner's."""
    state = folder.read_state()
    if state and number is not None:
        if not 0 <= number < len(state.trials):
            raise UserError(f"the search in {folder.address()} has no trial {number}")
        return state, state.trials[number].point
    if state is None or (winner := state.winner()) is None:
        raise UserError(f"the search in {folder.address()} has no winner yet")
    return state, winner.point


def like_the_search(state: SearchState, spec: Spec) -> Spec:
    """Return `spec` with the search's variables, and name any code that has changed since."""
    complete = with_variables_of(state, spec)
    if changed := CodeSnapshot(complete).changed_since(state.opened):
        logger.warning(
            "%s since the search ran, so this training may not repeat its score",
            have_changed(changed),
        )
    return complete


def alone(spec: Spec, point: Point, suffix: str) -> Spec:
    """A search of one trial, with the defaults for what `point` leaves open."""
    limit = spec.search.time if ("search", "time") in spec.document.overridden else None
    search = {"trials": 1, "time": limit, "concurrency": 1, "scheduler": "none", "confirm": False}
    search |= dict.fromkeys(["warm_start", "try_first", "target", "plateau", "trial_timeout"])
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


def warn_of_other_splits(then: Membership | None, now: Membership | None) -> None:
    if then and now and not now.is_split_like(then):
        logger.warning(
            "The splits are not the search's, since the data, its settings or search.seed have "
            "changed. The scores do not compare with the search's, and the settings may have been "
            "chosen on what is now the test split"
        )


def trains_on_val(spec: Spec) -> bool:
    return getattr(spec.data, "train_on_val", False)


def with_val(spec: Spec) -> Spec:
    if not isinstance(spec.task, str) or spec.space.parts("dataset"):
        raise UserError("one's own code splits the data here, so --with-val cannot join its splits")
    if spec.task == "active_learning":
        raise UserError("a campaign learns from the labels that it asks for, and not --with-val")
    return replace(spec, data=spec.data.model_copy(update={"train_on_val": True}))
